import gzip
import io
import os
import subprocess
import sys
from unittest import mock

import hypothesis
import pyarrow
import pyarrow.parquet
import pytest
from Bio import SeqIO, bgzf
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from hypothesis import strategies as st

from jaxdna.data import readers
from jaxdna.data.sequences import read_pieces, read_sequences
from jaxdna.errors import UserError
from tests.data.helpers import fasta_text, random_dna, write_fasta

RECORDS = [("one", random_dna(150) + "NN"), ("two", random_dna(70, seed=1))]
FASTA = fasta_text(RECORDS)
FASTQ = "".join(f"@{name} note\n{bases}\n+\n{'@' * len(bases)}\n" for name, bases in RECORDS)
GENBANK = "".join(
    SeqRecord(Seq(bases), name, name, annotations={"molecule_type": "DNA"}).format("genbank")
    for name, bases in RECORDS
)


def bgzip(data):
    buffer = io.BytesIO()
    with mock.patch.object(buffer, "close"), bgzf.BgzfWriter(fileobj=buffer) as writer:
        writer.write(data)
    return buffer.getvalue()


def parquet(**columns):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), buffer)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_sequences(path, **options))

    return read


SAVED_AS = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "bgzf": lambda text: bgzip(text.encode()),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("text", [FASTA, FASTQ, GENBANK], ids=["fasta", "fastq", "genbank"])
def test_files_as_users_save_them(read, text, save):
    assert read(save(text)) == RECORDS


def test_letters_and_headers(read):
    content = b"> a caf\xe9 > 1\nacgu RYKM\n>empty\n>\nSWBDHVn-"
    assert read(content) == [("a", "ACGTNNNN"), ("empty", ""), ("input:3", "N" * 8)]


@hypothesis.given(st.lists(st.text("ACGTN", max_size=40), max_size=5), st.integers(1, 50), st.integers(1, 30))
def test_fasta_is_the_same_wherever_blocks_end(tmp_path_factory, sequences, width, piece_size):
    records = [(f"record{i}", bases) for i, bases in enumerate([*sequences, "A"])]
    path = tmp_path_factory.getbasetemp() / "blocks.fa"
    path.write_text(fasta_text([(f"{name} a>b", bases) for name, bases in records], width))
    with mock.patch.object(readers, "PIECE_SIZE", piece_size):
        assert list(read_sequences(path)) == records


def test_a_chromosome_on_one_line_comes_in_pieces_with_progress(tmp_path):
    path = tmp_path / "long.fa"
    path.write_text(">chr\n" + "ACGT" * readers.PIECE_SIZE)
    reports = []
    pieces = list(read_pieces(path, on_progress=lambda *report: reports.append(report)))
    assert max(len(piece.bases) for piece in pieces) <= readers.PIECE_SIZE
    assert sum(len(piece.bases) for piece in pieces) == 4 * readers.PIECE_SIZE
    assert reports[0][0] < reports[-1][0] == reports[-1][1] == path.stat().st_size


def test_parquet_columns(read):
    names, bases = map(list, zip(*RECORDS, strict=True))
    assert read(parquet(Seq_ID=names, Sequence=bases)) == RECORDS
    assert read(parquet(text=["acgu"])) == [("input:1", "ACGT")]
    assert read(parquet(id=[7], text=["a note"], mine=[b"AC"]), column="mine") == [("7", "AC")]


BAD = {
    "nothing": ("", "empty"),
    "white space": (" \n\n", "empty"),
    "headers only": (">a\n>b\n", "empty"),
    "protein": (">p1\nMKV\nLAAGIV\n", "'p1' has 'L' at position 4.*protein"),
    "no header": ("ACGT\n", "not FASTA"),
    "utf-16": (FASTA.encode("utf-16"), "UTF-8"),
    "endless header": (">" + "A" * 3_000_000, "header line"),
    "cut gzip": (gzip.compress(FASTA.encode())[:-20], "cut off"),
    "wrong checksum": (gzip.compress(FASTA.encode())[:-8] + bytes(8), "damaged"),
    "bgzf cut between blocks": (bgzip(FASTA.encode())[:-28], "cut off"),
    "cut fastq": (FASTQ[:-10], "cut off.*record 2"),
    "genbank cut in bases": (GENBANK[:-20], "cut-off"),
    "genbank cut in header": (GENBANK[:150], "cut-off"),
    "genbank without bases": (GENBANK.split("ORIGIN")[0] + "CONTIG      join(A.1:1..152)\n//\n", "no bases"),
    "cut parquet": (parquet(sequence=["ACGT"])[:-9], "cut-off"),
    "parquet without bases": (parquet(other=["ACGT"]), "no column 'sequence', only 'other'"),
    "parquet null": (parquet(sequence=["ACGT", None]), "row 2 has no value"),
    "parquet tokens": (parquet(sequence=[[1, 2]]), "row 1 .* list"),
}


@pytest.mark.parametrize(("content", "cause"), BAD.values(), ids=BAD)
def test_bad_files_are_named_with_the_cause(read, content, cause):
    with pytest.raises(UserError, match=f"input.*{cause}"):
        read(content)


def test_duplicate_ids_are_refused_only_on_request(read):
    assert len(read(FASTA * 2)) == 4
    with pytest.raises(UserError, match="duplicate id 'one'"):
        read(FASTA * 2, unique_ids=True)


def test_folders_and_globs(tmp_path):
    folder = tmp_path / "set [1]"
    for name in ("b.fa", "a.FNA", "deep/c.fasta", "._a.fa", ".hidden/d.fa", "notes.txt", "b.fa.fai"):
        write_fasta(folder / name, **{name: "ACGT"})

    def ids(*paths):
        return [record.id for record in read_sequences(paths)]

    assert ids(folder) == ids(tmp_path / "*/*") == ["a.FNA", "b.fa", "deep/c.fasta"]
    assert ids(folder / "b.fa", folder) == ["b.fa", "a.FNA", "deep/c.fasta"]
    assert ids(tmp_path / "**/*.txt") == ["notes.txt"]


def test_paths_that_lead_nowhere(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in {"gone.fa": "does not exist", ".": "no sequence file", "pipe": "a pipe"}.items():
        with pytest.raises(UserError, match=cause):
            list(read_sequences(tmp_path / name))


def test_reading_fasta_imports_no_heavy_library(tmp_path):
    program = (
        "import sys; from jaxdna.data.sequences import read_sequences; list(read_sequences(sys.argv[1]));"
        "print({'Bio', 'pyarrow', 'jax', 'grain'} & set(sys.modules))"
    )
    path = write_fasta(tmp_path / "a.fa", a="ACGT")
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "names",
    [
        [f"formats/biopython/sequence.{end}" for end in ("fa", "bigendian.2bit", "littleendian.2bit")],
        ["prokaryotes/phage_lambda.fna.gz", "prokaryotes/phage_lambda.gbff.gz"],
    ],
)
def test_real_formats_agree(real_data, names):
    first, *others = ([record.sequence for record in read_sequences(real_data / name)] for name in names)
    assert all(other == first for other in others)


def test_real_genome_agrees_with_biopython(real_data):
    path = real_data / "eukaryotes/human_hg38_chr2_1-2333275.fa.gz"
    with gzip.open(path, "rt") as text:
        expected = [(record.id, str(record.seq).upper()) for record in SeqIO.parse(text, "fasta")]
    assert list(read_sequences(path)) == expected


def test_real_two_bit_cut_anywhere_is_refused(real_data, read):
    content = (real_data / "formats/py2bit/foo.2bit").read_bytes()
    for size in range(len(content) - 1):
        with pytest.raises(UserError):
            read(content[:size])
