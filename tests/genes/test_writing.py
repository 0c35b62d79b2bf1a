import shutil
import subprocess

import numpy as np
import pytest
from Bio import SeqIO
from Bio.Seq import Seq

from jaxdna.data.codons import encode, genetic_code
from jaxdna.data.genes import Span, read_genes
from jaxdna.data.reference import open_reference
from jaxdna.tasks.annotate import decoded_genes, looks_like_table_4
from jaxdna.tasks.genes.frames import Molecule
from jaxdna.tasks.genes.writing import Gene, gff_lines, protein_lines, write_lines
from tests.genes.samples import other_strand, random_gene, random_genome, true_scores

ODD_NAME = "#a;b=c,d%20~é"


@pytest.fixture(scope="module")
def found():
    """A whole contig with an odd name, a circle with a gene across its origin, and a piece of a gene."""
    text, genes = random_genome(0)
    gene = other_strand("GTG" + random_gene(np.random.default_rng(0), 99)[3:])
    circle = gene[100:] + "C" * 50 + gene[:100]
    contigs = {ODD_NAME: text, "circle": circle, "piece": gene[:150]}
    scores = [
        true_scores(text, genes),
        true_scores(circle, [Span("c", len(circle) - 100, len(circle) - 100 + len(gene), "-")]),
        true_scores(gene, [Span("c", 0, len(gene), "-")])[..., -150:],
    ]
    molecules = [Molecule(name, encode(text), name == "circle") for name, text in contigs.items()]
    return contigs, decoded_genes(zip(molecules, scores, strict=True), genetic_code(11))


@pytest.fixture
def gff_file(found, tmp_path):
    contigs, genes = found
    write_lines(tmp_path / "x.gff3", gff_lines(genes, open_reference(contigs).contigs, {"circle"}, 11), False)
    return tmp_path / "x.gff3"


def test_the_gff3_reads_back(found, gff_file):
    contigs, genes = found
    assert len(genes) == 10
    assert read_genes(gff_file, open_reference(contigs)).genes == [gene.span for gene in genes]
    assert gff_file.read_text().endswith(";partial=true;end_range=150,.\n")


@pytest.mark.skipif(shutil.which("gt") is None, reason="GenomeTools is not installed")
def test_genometools_finds_the_gff3_valid(gff_file):
    line = ["gt", "gff3validator", "-typecheck", "so", gff_file]
    checked = subprocess.run(line, capture_output=True, text=True, check=False)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_proteins_are_biopythons_translations(found, tmp_path):
    contigs, genes = found
    write_lines(tmp_path / "x.faa", protein_lines(genes), False)
    with (tmp_path / "x.faa").open(encoding="utf-8") as file:
        records = list(SeqIO.parse(file, "fasta"))
    for gene, record in zip(genes, records, strict=True):
        bases = Seq((2 * contigs[gene.contig])[gene.start : gene.stop])
        bases = bases if gene.strand == "+" else bases.reverse_complement()
        expected = bases.translate(11, to_stop=True) if gene.lacks_start else bases.translate(11, cds=True)
        assert (record.id, str(record.seq)) == (gene.id, str(expected))


@pytest.mark.parametrize(
    ("text", "strand", "expected"),
    [
        ("AAT" * 150 + "TGA", "+", True),
        ("TCA" + "AAT" * 150, "-", True),
        ("AAT" * 150 + "TAA", "+", False),
        ("AAT" * 300 + "TGA", "+", False),
        ("GCA" * 150 + "TGA", "+", False),
    ],
    ids=["cut-up", "cut-up-reverse", "other-stop", "long", "gc-rich"],
)
def test_genes_cut_up_at_tga_are_noticed(text, strand, expected):
    genes = [Gene("x", "c", 0, len(text), strand, False, False, 1, 1, "")] * 50
    assert looks_like_table_4(genes, open_reference({"c": text})) == expected
