import gzip
import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import pybigtools
import pytest

import jaxdna
from jaxdna.data.masking import BASE_MASKING
from jaxdna.data.motifs import motif_sites
from jaxdna.data.reference import Region, open_reference
from jaxdna.data.sites import read_sites
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel, ModelConfig
from jaxdna.tasks import boundaries as task
from tests.api.samples import SAVED, dna, reverse_complement, transparent

GENOME = {"chrZ": dna(3000), "chrA": dna(500) + "N" * 100 + dna(40)}


class StagedConfig(ModelConfig):
    stages: tuple = ("outer", "inner")


class CutsBeforeG(MaskedModel):
    """Begins a token at each window's start and at each G."""

    tokenizer = BASE_TOKENIZER
    masking = BASE_MASKING

    def __call__(self, ids, *, keep_layers=False):
        return types.SimpleNamespace(
            routing={"probability.0": jnp.where(ids == 2, 0.75, 0.25).at[:, 0].set(1)}
        )


MODEL = jaxdna.Model(CutsBeforeG(StagedConfig(architecture="ldarnet", context=64)), {"params": {}})


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(task, "_BASES_AT_ONCE", 70)


def test_tokens_tile_the_genome_and_windows_leave_no_seams(tmp_path):
    result = jaxdna.boundaries(MODEL, GENOME, out=[tmp_path / "t.bed.gz", tmp_path / "p.bw"])
    rows = [
        line.split("\t")
        for line in gzip.decompress((tmp_path / "t.bed.gz").read_bytes()).decode().splitlines()
    ]
    assert rows[1:] == [
        [name, str(token.start()), str(token.end()), token[0][:32], "750" if token.start() else "1000"]
        for name, bases in GENOME.items()
        for token in re.finditer(".[^G]*", bases)
    ]
    assert (result["tokens"], result["bases"]) == (len(rows) - 1, 3640)
    with pybigtools.open(str(tmp_path / "p.bw")) as track:
        for name, bases in GENOME.items():
            assert track.chroms()[name] == len(bases)
            assert track.values(name, fillna=None).tolist() == [
                1,
                *(0.75 if x == "G" else 0.25 for x in bases[1:]),
            ]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["p.bw", "t.bed.gz"]


def test_regions_are_merged_and_keep_the_genomes_coordinates(tmp_path):
    regions = ["chrA:11-20", "chrZ:151-300", "chrZ:101-200"]
    result = jaxdna.boundaries(
        MODEL, GENOME, regions=regions, out=tmp_path / "t.bed", keep_probabilities=True
    )
    assert list(result["probabilities"]) == ["chrZ:101-300", "chrA:11-20"]
    rows = [line.split("\t") for line in (tmp_path / "t.bed").read_text().splitlines()[1:]]
    assert all(GENOME[name][int(start) : int(stop)] == bases for name, start, stop, bases, _ in rows)
    assert "".join(row[3] for row in rows) == GENOME["chrZ"][100:300] + GENOME["chrA"][10:20]


def test_enrichment_is_found_where_it_is_planted_and_follows_the_strand(tmp_path):
    starts = [found.start() for found in re.finditer("G", GENOME["chrZ"]) if 10 < found.start() < 2990]
    files = {
        "plus.bed": [(start - 1, start + 4, "+") for start in starts],
        "$minus_{.bed": [(start - 3, start + 2, "-") for start in starts],
        "random.bed": [(start, start, ".") for start in np.random.default_rng(0).integers(3000, size=500)],
    }
    for name, rows in files.items():
        (tmp_path / name).write_text("".join(f"Z\t{a}\t{b}\t.\t0\t{strand}\n" for a, b, strand in rows))
    sites = [tmp_path / name for name in files]
    result = jaxdna.boundaries(MODEL, GENOME, sites=sites, motifs="A" * 30, plot=tmp_path / "plot.svg")
    plus, minus, random, absent = result["enrichment"].values()
    for found, offset in ((plus, 1), (minus, 2)):
        assert (found["sites"], found["peak_offset"], found["p_value"]) == (len(starts), offset, 0.005)
        assert found["profile"]["rate"][50 + offset] == 1
        assert found["control_rate"] == pytest.approx(len(starts) / 2980, abs=0.01)
    assert random["p_value"] > 0.05 and random["peak_p_value"] > 0.05
    assert absent == {"sites": 0, "width": 30}
    assert "$minus_{.bed" in (tmp_path / "plot.svg").read_text()


def points(sites, contig, step=7):
    """Searches in small blocks, across whose edges no site may be lost or doubled."""
    found = [
        sites.find(Region(contig, x, min(x + step, contig.length))) for x in range(0, contig.length, step)
    ]
    return [np.concatenate(strand).tolist() for strand in zip(*found, strict=True)]


LIBRARIES = {
    "jaspar": ">MA1.2 Box\nA [0 9 0]\nC [0 0 0]\nG [9 0 0]\nT [0 0 9]\n",
    "transfac": "AC MA1.2\nXX\nID Box\nXX\nPO\tA\tC\tG\tT\n"
    "01\t0\t0\t9\t0\n02\t9\t0\t0\t0\n03\t0\t0\t0\t9\nXX\n//\n",
    "meme": "MEME version 4\n\nALPHABET= ACGT\n\nstrands: + -\n\nBackground letter frequencies\n"
    "A 0.25 C 0.25 G 0.25 T 0.25\n\nMOTIF MA1.2 Box\n"
    "letter-probability matrix: alength= 4 w= 3 nsites= 9 E= 0\n"
    " 0 0 1 0\n 1 0 0 0\n 0 0 0 1\n",
}


@pytest.mark.parametrize("kind", ["letters", *LIBRARIES])
def test_motif_hits_are_those_of_a_text_search(tmp_path, kind):
    genome, bases = open_reference(GENOME), GENOME["chrA"]
    (tmp_path / "library").write_text(LIBRARIES.get(kind, ""))
    sites = (
        motif_sites("gau", genome) if kind == "letters" else motif_sites("ma1", genome, tmp_path / "library")
    )
    plus, minus = points(sites, genome.find("chrA"))
    assert plus == [found.start() for found in re.finditer("GAT", bases)]
    assert minus == [found.end() for found in re.finditer("ATC", bases)]


def test_annotation_gives_each_site_once_on_its_own_strand(tmp_path):
    rows = [
        ("gene", 11, 200, "-", "ID=g"),
        ("CDS", 21, 50, "-", "Parent=a"),
        ("CDS", 101, 190, "-", "Parent=a"),
    ]
    rows += [("exon", *span, "-", "Parent=a,b") for span in ((11, 50), (101, 200))]
    rows += [("CDS", *span, "+", "ID=slips") for span in ((301, 330), (332, 400))]
    lines = [f"chrZ\tx\t{kind}\t{a}\t{b}\t.\t{strand}\t.\t{rest}\n" for kind, a, b, strand, rest in rows]
    (tmp_path / "genes.gff3").write_text("".join(lines))
    genome = open_reference(GENOME)
    assert {
        x.name: points(x, genome.find("chrZ"), 50) for x in read_sites(tmp_path / "genes.gff3", genome)
    } == {
        "splice donors": [[], [100]],
        "splice acceptors": [[], [50]],
        "gene starts": [[], [200]],
        "start codons": [[300], [190]],
    }


@pytest.mark.parametrize("name", ["dmelanogaster_1pct", "athaliana_1pct", "human_GRCh38_chr9_1-1000000"])
def test_real_sites_read_gt_ag_and_atg(real_data, name, monkeypatch, tmp_path):
    monkeypatch.setenv("JAXDNA_CACHE", str(tmp_path))
    genome = open_reference(real_data / "eukaryotes" / f"{name}.fa.gz")
    kinds = {x.name: x for x in read_sites(next(real_data.glob(f"eukaryotes/{name}.g*")), genome)}
    for kind, motif, shift in (
        ("splice donors", "GT", 0),
        ("splice acceptors", "AG", 2),
        ("start codons", "ATG", 0),
    ):
        seen = []
        for contig in genome.contigs:
            plus, minus = kinds[kind].find(Region(contig, 0, contig.length))
            seen += [genome.fetch(contig, x, x + len(motif)) for x in plus - shift]
            seen += [reverse_complement(genome.fetch(contig, x - len(motif), x)) for x in minus + shift]
        assert seen.count(motif) > (0.5 if motif == "ATG" else 0.95) * len(seen) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "sites.bed", "sites": "sites.bed"}, "one of the inputs"),
        ({"out": "sites.bed", "regions": "sites.bed"}, "one of the inputs"),
        ({"out": "t.txt"}, "ends in one of .bed"),
        ({"plot": "p.png"}, "give a file of sites"),
        ({"sites": "sites.bed"}, "wrong assembly"),
        ({"sites": "other.bed"}, "none is in"),
        ({"sites": "absent.gff3"}, "cannot be read"),
        ({"motifs": "TBP"}, "not IUPAC letters"),
        ({"motifs": "TBP", "motif_file": "sites.bed"}, "no file of motifs"),
        ({"stage": 1}, "choose 0 to 0"),
        ({"flank": 10**9}, "flank"),
    ],
)
def test_a_mistake_is_named(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sites.bed").write_text("chrA\t9000\t9001\n")
    (tmp_path / "other.bed").write_text("chrQ\t1\t2\n")
    with pytest.raises(UserError, match=message):
        jaxdna.boundaries(MODEL, GENOME, **options)


def test_other_models_have_no_boundaries():
    with pytest.raises(UserError, match="only LDARNet"):
        jaxdna.boundaries(transparent(), GENOME)


def test_a_real_ldarnet_gives_its_routers_choices():
    model, sequence = jaxdna.load(SAVED / "ldarnet"), dna(64)
    found = jaxdna.boundaries(model, {"one": sequence}, keep_probabilities=True)["probabilities"]["one"]
    routing = jax.jit(model.module.apply)(model.variables, model.tokenizer.encode(sequence)[None]).routing
    np.testing.assert_array_equal(found > 0.5, routing["boundaries.0"][0])
