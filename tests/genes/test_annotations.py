import gzip

import pytest

from jaxdna.data.annotations import join_parts, read_features
from jaxdna.data.genes import Span, read_genes
from jaxdna.data.reference import open_reference
from jaxdna.data.topology import circular_records
from jaxdna.errors import UserError

GENOME = open_reference({"X1.1": "ACGT" * 250})
GENES = [Span("X1.1", 9, 99, "+"), Span("X1.1", 199, 400, "-"), Span("X1.1", 949, 1006, "+")]


def rows(text):
    return "".join("\t".join(["X1.1", "test", *line.split()]) + "\n" for line in text.strip().splitlines())


GFF3 = "##gff-version 3\n" + rows("""
    region 1 1000 . + . ID=X1;Is_circular=true
    CDS 10 99 . + 0 ID=a;product=this%3Bthat%2Ctoo,more
    gene 200 400 . - . ID=gene-b
    CDS 300 400 . - 0 ID=b;Parent=gene-b
    CDS 200 298 . - 0 ID=b;Parent=gene-b
    CDS 500 600 . + 0 ID=c;pseudo=true
    CDS 950 1006 . + 0 ID=d
""")
GTF = "".join(
    f'X1.1\ttest\t{kind}\t{first}\t{last}\t.\t{strand}\t0\tgene_id "g"; transcript_id "{name}";{more}\n'
    for kind, first, last, strand, name, more in [
        ("CDS", 10, 96, "+", "a", ' note "x; y=z";'),
        ("stop_codon", 97, 99, "+", "a", ""),
        ("CDS", 203, 400, "-", "b", ""),
        ("stop_codon", 200, 202, "-", "b", ""),
        ("CDS", 500, 600, "+", "c", ' pseudo "true";'),
        ("CDS", 950, 1000, "+", "d", ""),
        ("CDS", 1, 3, "+", "d", ""),
        ("stop_codon", 4, 6, "+", "d", ""),
    ]
)
GENBANK = f"""\
LOCUS       X1                      1000 bp    DNA     circular BCT 01-JAN-2020
ACCESSION   X1
VERSION     X1.1
FEATURES             Location/Qualifiers
     CDS             10..99
     CDS             complement(join(200..298,300..400))
     CDS             500..600
                     /pseudo
     CDS             join(950..1000,1..6)
ORIGIN
        1 {"acgt" * 250}
//
"""


def saved(tmp_path, content):
    file = tmp_path / "annotation"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


@pytest.mark.parametrize(
    "content",
    [
        GFF3,
        GTF,
        GENBANK,
        GFF3 + "###\n##FASTA\n>X1.1\nACGT\n",
        gzip.compress(b"\xef\xbb\xbf" + GFF3.replace("\n", "\r\n\r\n").strip().encode()),
        GENBANK.replace("\n", "\r\n"),
    ],
    ids=["gff3", "gtf", "genbank", "with-fasta", "windows-gzip", "windows-genbank"],
)
def test_every_format_gives_the_same_genes(tmp_path, content):
    assert read_genes(saved(tmp_path, content), GENOME) == (GENES, [Span("X1.1", 499, 600, "+")])


def test_attributes_are_split_before_they_are_unescaped(tmp_path):
    assert next(read_features(saved(tmp_path, GFF3), ["CDS"])).attributes["product"] == (
        "this;that,too",
        "more",
    )
    assert next(read_features(saved(tmp_path, GTF))).get("note") == "x; y=z"


def test_parts_join_by_transcript_and_a_genes_two_proteins_stay_apart(tmp_path):
    text = rows("""
        gene 1 900 . + . ID=g
        exon 500 600 . + . Parent=t1,t2
        exon 1 100 . + . Parent=t1
        CDS 1 100 . + 0 ID=x1;Parent=t1
        CDS 500 600 . + 0 ID=x2;Parent=t1
        CDS 700 900 . + 0 ID=p1;Parent=g
        CDS 730 900 . + 0 ID=p2;Parent=g
    """)
    features = list(read_features(saved(tmp_path, text)))
    starts = [
        [[x.start for x in parts] for parts in join_parts(features, [kind])] for kind in ("exon", "CDS")
    ]
    assert starts == [[[0, 499], [499]], [[0, 499], [699], [729]]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "is empty"),
        (">X1.1\nACGT\n", "line 1: .* is not GFF3"),
        (GFF3[:-20], "line 8: .* is cut off"),
        (GENBANK[:-500], "cut-off or damaged GenBank"),
        (GENBANK.replace("10..99", "10..x"), "damaged GenBank"),
        (gzip.compress(GFF3.encode())[:-12], "is cut off"),
        (GFF3.replace("X1.1", "other"), "no contig 'other'"),
        (GFF3.replace("\t1000\t", "\t1200\t"), "wrong assembly"),
        (rows("CDS 2000 2100 . + 0 ID=a"), "wrong assembly"),
        (rows("CDS 900 3000 . + 0 ID=a"), "wrong assembly"),
        (rows("CDS 99 10 . - 0 ID=a"), "the smaller one comes first"),
        (rows("CDS 10 99 . . 0 ID=a"), "has no strand"),
        (rows("gene 10 99 . + . ID=a"), "has no CDS"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_genes(saved(tmp_path, content), GENOME)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (">1 length=9 circular=true\nA\n>2 circular=false\nA\n>3 [topology=circular]\nA\n", {"1", "3"}),
        (GENBANK + GENBANK.replace("circular", "linear  ").replace("X1", "X2"), {"X1.1"}),
    ],
    ids=["fasta", "genbank"],
)
def test_files_name_their_circular_records(tmp_path, content, names):
    assert circular_records(saved(tmp_path, content)) == names
