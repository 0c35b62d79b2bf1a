import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxdna
from jaxdna.cli.output import print_result
from tests.api.samples import SAVED, dna

MODEL = SAVED / "trinity"
RECORDS = {"long": dna(700), "[bold]short": dna(9), "middle": dna(64)}
FASTA = "".join(f">{name} a description\n{sequence}\n" for name, sequence in RECORDS.items())


def test_help_and_version(jaxdna_command):
    assert jaxdna_command("--version") == (0, f"jaxdna {jaxdna.__version__}\n", "")
    for command in ("pretrain", "prepare", "evaluate", "embed", "doctor"):
        assert command in jaxdna_command("--help")[1]
        assert "--json" in jaxdna_command(command, "--help")[1]


def test_embed_writes_what_python_returns(jaxdna_command):
    Path("in.fa.gz").write_bytes(gzip.compress(FASTA.replace("\n", "\r\n").encode()))
    status, out, _ = jaxdna_command("embed", MODEL, "in.fa.gz", "--out=new/e.npz", "--strand=both", "--json")
    assert (status, json.loads(out)["sequences"]) == (0, 3)
    with np.load("new/e.npz") as arrays:
        assert arrays["ids"].tolist() == list(RECORDS)
        expected = jaxdna.load(MODEL).embed(RECORDS.values(), strand="both")
        np.testing.assert_array_equal(arrays["embeddings"], expected)


def test_embed_keeps_duplicate_ids_and_says_so(jaxdna_command):
    Path("in.fa").write_text(FASTA * 2)
    status, _, errors = jaxdna_command("embed", MODEL, "in.fa", "--out", "e.parquet")
    assert status == 0 and "duplicate ids: 3 of the records" in errors
    assert pq.read_table("e.parquet")["id"].to_pylist() == list(RECORDS) * 2


def test_evaluate_prints_what_python_returns(jaxdna_command):
    Path("in.fa").write_text(FASTA + ">no-bases\n")
    status, out, _ = jaxdna_command("evaluate", MODEL, "in.fa", "--mask-rate", 0.3, "--json")
    assert status == 0
    assert json.loads(out) == jaxdna.load(MODEL).evaluate(RECORDS.values(), mask_rate=0.3) | {"sequences": 4}


def test_running_out_of_memory_is_a_message_and_a_bug_is_not_hidden(jaxdna_command, monkeypatch):
    monkeypatch.setattr(jaxdna, "load", lambda *_, **__: jnp.zeros((2**28, 2**28)).block_until_ready())
    status, _, errors = jaxdna_command("evaluate", MODEL, "in.fa")
    assert status == 1 and errors.startswith("Error: out of memory")
    monkeypatch.setattr(jaxdna, "load", lambda *_, **__: {}["bug"])
    with pytest.raises(KeyError):
        jaxdna_command("evaluate", MODEL, "in.fa")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["embed", "[red]absent:smile:", "in.fa", "--out=e.npz"], "[red]absent:smile: does not exist"),
        (["embed", MODEL, "absent.fa", "--out=e.npz"], "absent.fa does not exist"),
        (["embed", MODEL, "in.fa", "--out=e.csv"], "ends in .npz or .parquet"),
        (["embed", MODEL, "in.fa", "--out=in.fa/e.npz"], "in.fa"),
        (["embed", MODEL, "*.parquet", "--out=./in.parquet"], "one of the inputs"),
        (["embed", MODEL, "gap.fa", "--out=e.npz"], "record 'none' has no bases"),
        (["embed", MODEL, "in.fa", "--out=e.npz", "--layer=9"], "no layer 9"),
        (["evaluate", MODEL, "in.fa", "--mask-rate=15"], "mask_rate: "),
    ],
)
def test_a_mistake_gives_one_line_and_changes_no_file(jaxdna_command, arguments, message):
    Path("in.fa").write_text(FASTA)
    Path("gap.fa").write_text(f"{FASTA}>none\n>last\nACGT")
    pq.write_table(pa.table({"sequence": ["ACGT"]}), "in.parquet")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    status, out, errors = jaxdna_command(*arguments)
    assert (status, out) == (1, "")
    assert errors.splitlines()[-1].startswith("Error: ") and message in errors.splitlines()[-1]
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_results_print_as_valid_json_or_as_lines(capsys):
    result = {"loss": float("nan"), "test": {"mcc": 0.123456, "rows": 12345}}
    print_result(result, as_json=True)
    assert json.loads(capsys.readouterr().out) == result | {"loss": None}
    print_result(result, as_json=False)
    assert capsys.readouterr().out == "loss       nan\ntest.mcc   0.12346\ntest.rows  12,345\n"


def run_in_a_process(folder, *arguments, **settings):
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("JAX", "TRITON"))}
    (folder / "in.fa").write_text(FASTA)
    command = [sys.executable, "-m", "jaxdna", "embed", MODEL, "in.fa", "--out=e.npz", *arguments]
    environment |= {"JAX_PLATFORMS": "cpu", "JAXDNA_CACHE": str(folder / "cache"), **settings}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_the_second_command_finds_its_program_in_the_cache(tmp_path):
    logs = [run_in_a_process(tmp_path, JAX_LOG_COMPILES="1").stderr for _ in range(2)]
    assert ["Persistent compilation cache hit for 'jit__map_rows'" in log for log in logs] == [False, True]


@pytest.mark.slow
def test_the_users_own_cache_folder_is_used(tmp_path):
    settings = {"JAX_COMPILATION_CACHE_DIR": "own", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert run_in_a_process(tmp_path, **settings).returncode == 0
    assert any((tmp_path / "own").iterdir()) and not (tmp_path / "cache").exists()


@pytest.mark.slow
def test_a_backend_that_cannot_run_gives_one_line(tmp_path):
    finished = run_in_a_process(tmp_path, "--backend=triton")
    assert finished.returncode == 1
    assert finished.stderr == "Error: norm cannot use the triton backend: it needs an NVIDIA GPU\n"
