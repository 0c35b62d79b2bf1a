"""Tables and folders as people save them give the clean file's records and labels."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxdna import UserError
from jaxdna.data.rows import parse_numbers, read_rows
from jaxdna.data.sequences import read_sequences

CLEAN = "id,sequence,label\na,ACGT,yes\nb c,GGNA,no\n"
SAVED = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "quoted": '"id","sequence","label"\n"a","ACGT","yes"\n"b c","GGNA","no"\n',
    "spaces": 'id , sequence , label\na , "ACGT", yes \nb c, GG NA , no\n',
    "title and empty rows": "Promoters 2024,,\n,,\nid,sequence,label\n\na,ACGT,yes\n,,\nb c,GGNA,no\n,,\n",
    "title that names the column": "Sequence,,\n" + CLEAN,
    "empty columns": ",id,sequence,label,,\n,a,ACGT,yes,,\n,b c,GGNA,no,,\n",
    "index column": ",id,sequence,label\n0,a,ACGT,yes\n1,b c,GGNA,no\n",
    "other spellings": "label,DNA Sequence,Seq_ID\nyes,acgu,a\nno,GGRA,b c\n",
    "wrapped cell": CLEAN.replace("ACGT", '"AC\nGT"'),
    "joined files": CLEAN.replace("b c", "id,sequence,label\nb c"),
    "gzip": gzip.compress(CLEAN.encode()),
}
BAD = {
    "no such column": ("id,bases here\na,ACGT\n", "starts with 'id,bases here'.*--column"),
    "workbook": (b"PK\x03\x04\x14\x00", "workbook.*CSV UTF-8"),
    "utf-16": (CLEAN.encode("utf-16"), "UTF-16.*CSV UTF-8"),
    "latin-1": (CLEAN.replace("b c", "é").encode("latin-1"), "row 3 is not UTF-8"),
    "stray comma": (CLEAN + "c,d,ACGT,no\n", "row 4 has more cells"),
    "open quote": (CLEAN + 'c,ACGT,"no\nd,ACGT,no\n', "quote"),
    "two such columns": ("sequence,sequence\nA,C\n", "several columns named 'sequence'"),
    "protein": ("sequence\nMKVLAAG\n", "protein"),
    "annotation": ("##gff-version 3\nchr\t.\tgene\n", "(is annotation|gff-version)"),
    "header only": ("sequence,label\n", "empty"),
}


def saved(tmp_path, content):
    file = tmp_path / "table.csv"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_form_gives_the_clean_rows(tmp_path, content):
    file = saved(tmp_path, content)
    assert list(read_sequences(file)) == [("a", "ACGT"), ("b c", "GGNA")]
    rows = [(row.id, row.sequence, row.cells["label"]) for row in read_rows(file)]
    assert rows == [("a", "ACGT", "yes"), ("b c", "GGNA", "no")]


@pytest.mark.parametrize("read", [read_sequences, read_rows])
@pytest.mark.parametrize(("content", "cause"), BAD.values(), ids=BAD)
def test_bad_tables_are_named_with_the_cause(tmp_path, read, content, cause):
    with pytest.raises(UserError, match=f"table.csv.*{cause}"):
        list(read(saved(tmp_path, content)))


def test_a_long_sequence_a_named_column_and_parquet(tmp_path):
    bases = "ACGT" * 100_000
    assert list(read_sequences(saved(tmp_path, f"mine\n{bases}\n"), column="Mine")) == [
        ("table.csv:1", bases)
    ]
    pq.write_table(pa.table({"seq": ["AC"], "label": [[0, 1]], "x": [None]}), tmp_path / "t.parquet")
    assert next(read_rows(tmp_path / "t.parquet")).cells == {"label": "0;1", "x": ""}


def test_the_genome_at_the_end_of_an_annotation(tmp_path):
    file = saved(tmp_path, "##gff-version 3\nchr\t.\tgene\t1\t3\n##FASTA\n\n>chr\nAC\nGT\n")
    assert list(read_sequences(file)) == [("chr", "ACGT")]


def test_a_folder_gives_its_sequence_files_or_else_its_tables_or_else_its_bare_sequences(tmp_path):
    (tmp_path / "positive").mkdir()
    (tmp_path / "positive" / "7.txt").write_text("acgt")
    assert list(read_sequences(tmp_path)) == [("positive/7", "ACGT")]
    saved(tmp_path, CLEAN)
    assert len(list(read_sequences(tmp_path))) == 2
    (tmp_path / "genome.fa").write_text(">chr\nTT\n")
    assert list(read_sequences(tmp_path)) == [("chr", "TT")]


@pytest.mark.parametrize(
    "cells", [["1.234", "-0.5", "NA"], ["1,234", "-0,5", ""], ["1.234E+00", "\N{MINUS SIGN}.5", "#N/A"]]
)
def test_numbers(cells):
    np.testing.assert_array_equal(parse_numbers(cells, "abc", "score"), [1.234, -0.5, np.nan])


@pytest.mark.parametrize(
    "cells", [["1", "1,234"], ["1,5", "0.5"], ["113,16", "1.173,60"], ["1", "12%"], ["1", "inf"]]
)
def test_ambiguous_numbers_are_refused(cells):
    with pytest.raises(UserError, match=f"second has '{cells[1]}' in 'score'"):
        parse_numbers(cells, ["first", "second"], "score")
