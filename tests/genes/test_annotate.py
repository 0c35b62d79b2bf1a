"""The shipped gene finder, on the first 24 kb of E. coli and on real genomes."""

import gzip
import json

import numpy as np
import pytest
from Bio.Seq import Seq

import jaxdna
from jaxdna.data.embedded import EMBEDDED_GENOME
from jaxdna.data.genes import Span, read_genes
from jaxdna.data.reference import open_reference
from jaxdna.data.sequences import read_pieces
from jaxdna.errors import UserError
from jaxdna.shipped import shipped_models
from jaxdna_train.genes.training import read_config
from tests.genes.samples import gff, other_strand
from tests.parallel.devices import on_devices

# thrA, thrB, thrC, yaaA, talB, dnaK and dnaJ, as RefSeq's NC_000913.3 has them.
KNOWN = [
    Span("c", 336, 2799, "+"),
    Span("c", 2800, 3733, "+"),
    Span("c", 3733, 5020, "+"),
    Span("c", 5682, 6459, "-"),
    Span("c", 8237, 9191, "+"),
    Span("c", 12162, 14079, "+"),
    Span("c", 14167, 15298, "+"),
]
DNAK = KNOWN[5]


@pytest.fixture(scope="module")
def text():
    return next(piece.bases for piece in read_pieces(EMBEDDED_GENOME) if piece.bases)[:24_000].decode()


@pytest.fixture(scope="module")
def model():
    return jaxdna.load("jaxdna-genes")


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXDNA_CACHE", str(tmp_path / "cache"))


def found(model, text, **options):
    return {gene.span: gene for gene in jaxdna.annotate(model, {"c": text}, **options)["found"]}


def test_known_genes_are_found_on_both_strands(model, text):
    genes = found(model, text)
    assert set(KNOWN) <= genes.keys() and len(genes) < 25
    assert genes[KNOWN[0]].protein.startswith("MRVLKFGGTSVANAERFLRV")
    mirrored = {Span("c", len(text) - x.stop, len(text) - x.start, "+-"[x.strand == "+"]) for x in KNOWN}
    assert mirrored <= found(model, other_strand(text)).keys()


def test_a_gene_across_the_origin_is_whole_on_a_circle_and_in_two_parts_on_a_line(model, text):
    cut = DNAK.start + 900
    turned = text[cut:] + text[:cut]
    across = DNAK._replace(start=len(text) - 900, stop=len(text) + DNAK.stop - cut)
    protein = Seq(text[DNAK.start : DNAK.stop]).translate(11, cds=True)
    assert found(model, turned, circular=True)[across].protein == protein
    first, *_, last = found(model, turned).values()
    assert (first.start, first.lacks_start, last.stop, last.lacks_stop) == (0, True, len(text), True)
    assert last.protein + first.protein == protein


def test_many_contigs_keep_their_order_and_their_own_genes(model, text):
    contigs = {f"c{i}": text[: 6000 + i] if i % 2 else text[11_000:17_000] for i in range(36)}
    genes = jaxdna.annotate(model, contigs)["found"]
    assert list(dict.fromkeys(gene.contig for gene in genes)) == list(contigs)
    assert [gene.contig for gene in genes if gene.protein.startswith("MGKIIGIDLG")] == list(contigs)[::2]


def test_contigs_too_short_for_a_gene_give_none(model):
    assert found(model, "ACGT") == {}


def test_no_gene_crosses_a_gap(model, text):
    start, stop = DNAK.start + 900, DNAK.start + 999
    genes = found(model, text[:start] + "N" * 99 + text[stop:])
    assert genes[DNAK._replace(stop=start)].lacks_stop and genes[DNAK._replace(start=stop)].lacks_start


def test_table_4_reads_through_tga(model, text):
    bases = np.array(list(text))
    for gene in KNOWN[:3]:
        codons = bases[gene.start : gene.stop].reshape(-1, 3)
        codons[(codons == list("TGG")).all(axis=1), 2] = "A"
    # thrL and thrA end in TGA, which table 4 would read through.
    for stop in (255, KNOWN[0].stop):
        bases[stop - 3 : stop] = list("TAA")
    rewritten = "".join(bases)
    genes = found(model, rewritten, table=4)
    assert set(KNOWN[:3]) <= genes.keys() and not set(KNOWN[:3]) & found(model, rewritten).keys()
    assert genes[KNOWN[0]].protein == Seq(text[KNOWN[0].start : KNOWN[0].stop]).translate(11, cds=True)


def test_the_command_writes_both_files_and_scores_them(jaxdna_command, tmp_path, text):
    (tmp_path / "x.fa").write_text(f">empty\n>c circular=true\n{text.lower()}\n>tiny\nACGT\n")
    (tmp_path / "known.gff").write_text(gff(KNOWN))
    line = "annotate x.fa --out new/x.gff3.gz --proteins x.faa --truth known.gff --json"
    status, printed, _ = jaxdna_command(*line.split())
    result = json.loads(printed)
    assert (status, result["contigs"], result["circular_contigs"]) == (0, 2, 1)
    assert [x["recall"] for x in result["scores"].values()] == [1, 1, 1]
    written = read_genes(tmp_path / "new" / "x.gff3.gz", open_reference(tmp_path / "x.fa")).genes
    assert len(written) == result["genes"] == (tmp_path / "x.faa").read_text().count(">")
    assert b"Is_circular=true" in gzip.decompress((tmp_path / "new" / "x.gff3.gz").read_bytes())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "known.gff"}, "one of the inputs"),
        ({"proteins": "x.fa"}, "one of the inputs"),
        ({"out": "x.txt"}, "ends in one of"),
        ({"table": 1}, "translation table 1"),
        ({"circular": ["plasmid"]}, "no contig 'plasmid'"),
        ({"genome": "twice.fa"}, "duplicate id"),
    ],
)
def test_mistakes_are_refused(model, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    for name, content in {
        "x.fa": ">c\nACGT\n",
        "twice.fa": ">c\nA\n>c\nA\n",
        "known.gff": gff(KNOWN),
    }.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        jaxdna.annotate(model, **{"genome": "x.fa", "truth": "known.gff"} | options)


def test_a_language_model_is_no_gene_finder(model):
    with pytest.raises(UserError, match="no gene finder"):
        jaxdna.annotate(jaxdna.Model(model.module, model.variables), {"c": "ACGT"})


def test_the_shipped_recipe_is_the_shipped_models_and_spares_the_test_genera(model):
    config = read_config("jaxdna-genes", {})
    assert config.model == model.config
    assert not [x for x in config.genomes if x.sequence.startswith(("bsub", "coryne", "pyro"))]
    assert sum(file.stat().st_size for file in shipped_models()["jaxdna-genes"].iterdir()) < 4.5e6


def test_a_phage_from_its_genbank_file(model, real_data):
    file = real_data / "prokaryotes" / "phage_lambda.gbff.gz"
    assert jaxdna.annotate(model, file, truth=file)["scores"]["stop"]["f1"] > 0.75


@pytest.mark.slow
@on_devices(8)
def test_several_devices_find_the_known_genes():
    bases = next(piece.bases for piece in read_pieces(EMBEDDED_GENOME) if piece.bases)[:6000].decode()
    assert set(KNOWN[:3]) <= set(found("jaxdna-genes", bases))
