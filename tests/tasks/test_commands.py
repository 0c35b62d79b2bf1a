"""The three commands on files as people save them, with stand-in models."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxdna
from tests.api.samples import SAVED, dna, transparent
from tests.cli.conftest import jaxdna_command  # noqa: F401
from tests.tasks.test_boundaries import MODEL as CUTS_BEFORE_G

RECORDS = {f"s{number}": dna(length) + "N" for number, length in enumerate((150, 64, 20, 90, 31))}
TABLE = [("Name", "DNA sequence", "note"), *((name, bases, '"a; b, c"') for name, bases in RECORDS.items())]
FASTA = "".join(f">{name}\n{bases}\n" for name, bases in RECORDS.items())


def table(delimiter, end="\r\n"):
    return "".join(delimiter.join(row) + end for row in TABLE)


FORMS = {
    "messy.fa.gz": gzip.compress(
        "".join(
            f"\r\n>{name} text\r\n{bases[:9].lower()}\r\n{bases[9:].replace('T', 'U').replace('N', 'r')}"
            for name, bases in RECORDS.items()
        ).encode("utf-8-sig")
    ),
    "reads.fq": "".join(f"@{name}\n{x}\n+\n{'I' * len(x)}\n" for name, x in RECORDS.items()).encode(),
    "excel.csv": (table(",") + ",,\r\n").encode("utf-8-sig"),
    "european.csv": ("Promoters;;\r\n" + table(";")).encode(),
    "plain.tsv": table("\t", "\n").encode(),
}


@pytest.fixture
def run(jaxdna_command, monkeypatch, tmp_path):  # noqa: F811
    monkeypatch.setenv("JAXDNA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        jaxdna, "load", lambda name, **_: CUTS_BEFORE_G if name == "cutter" else transparent()
    )
    Path("clean.fa").write_text(FASTA)

    def succeed(*arguments):
        status, out, errors = jaxdna_command(*arguments)
        assert status == 0, errors
        return out

    return succeed


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_clean_files_result(run, name):
    def results(file):
        run("embed", "model", file, "--out=e.npz")
        run("boundaries", "cutter", file, "--out=t.bed")
        with np.load("e.npz") as arrays:
            return dict(arrays), Path("t.bed").read_text(), run("evaluate", "model", file, "--json")

    Path(name).write_bytes(FORMS[name])
    np.testing.assert_equal(results(name), results("clean.fa"))


def test_the_table_prints_a_line_for_each_rate(run):
    rows = json.loads(run("evaluate", "model", "clean.fa", "--table", "--json"))["table"]
    lines = run("evaluate", "model", "clean.fa", "--table").splitlines()
    assert lines[3].split() == ["mask_rate", "accuracy", "macro_f1", "cross_entropy", "perplexity"]
    assert [line.split()[:2] for line in lines[4:9]] == [
        [str(x["mask_rate"]), f"{x['accuracy']:.4f}"] for x in rows
    ]


def test_boundaries_prints_each_kind_of_site(run):
    out = run("boundaries", "cutter", "clean.fa", "--region=s0:1-120", "--motif=G", "--motif=" + "A" * 40)
    count = sum(map(RECORDS["s0"][:120].count, "GC"))
    assert [line.split()[:2] for line in out.splitlines()[-2:]] == [["G", str(count)], ["A" * 40, "0"]]


@pytest.mark.slow
def test_several_devices_give_the_result_of_one(tmp_path):
    (tmp_path / "in.fa").write_text(FASTA)
    command = [sys.executable, "-m", "jaxdna", "embed", SAVED / "hybridmoe", "in.fa", "--out=e.npz"]
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3", "JAX_COMPILATION_CACHE_DIR": ""}
    finished = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | settings | {"JAX_LOG_COMPILES": "1"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0 and "_map_rows" in finished.stderr, finished.stderr
    with np.load(tmp_path / "e.npz") as arrays:
        expected = jaxdna.load(SAVED / "hybridmoe").embed(RECORDS.values())
        np.testing.assert_allclose(arrays["embeddings"], expected, atol=1e-4)
