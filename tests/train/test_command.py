"""The command in processes of its own, with real signals."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from jaxdna_train.checkpoints import saved_steps
from tests.train import runs

pytestmark = pytest.mark.slow

STEPS = 600


def start(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "tests.train.stand_in", "pretrain", *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run(*arguments, **environment):
    process = start(*arguments, **environment)
    stdout, stderr = process.communicate()
    assert "Traceback" not in stderr, stderr
    return process.returncode, stdout, stderr


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.001)


def logged_steps(out):
    return (out / "metrics.jsonl").read_text().count("\n") if (out / "metrics.jsonl").exists() else 0


@pytest.fixture(scope="module")
def job(genome, tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "staged.yaml"
    config.write_text(yaml.safe_dump(runs.staged_settings()))
    return (config, "--data", genome.parent, "--steps", STEPS, "--set", "checkpoint.every=40", "--json")


@pytest.fixture(scope="module")
def whole(job, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    status, stdout, stderr = run(*job, "--out", out)
    assert status == 0, stderr
    assert json.loads(stdout)["held_out"]["cross_entropy"] == runs.rows(out)[-1]["held_out/cross_entropy"]
    return out


def test_kills_at_any_moment_leave_the_losses_unchanged(job, whole, tmp_path):
    saving = tmp_path / "checkpoints" / "unfinished"
    moments = [
        lambda: (tmp_path / "run.json").exists(),
        lambda: logged_steps(tmp_path) >= 80 and any(saving.glob("state*")),
        lambda: max(saved_steps(saving.parent), default=0) >= 168,  # The first stage's last.
        lambda: logged_steps(tmp_path) >= 333,
    ]
    for moment in moments:
        process = start(*job, "--out", tmp_path)
        wait_for(process, moment)
        process.kill()
        assert "damaged" not in process.communicate()[1]
    assert run(*job, "--out", tmp_path)[0] == 0
    assert runs.rows(tmp_path) == runs.rows(whole)
    assert runs.tensorboard_scalars(tmp_path, "loss") == runs.tensorboard_scalars(whole, "loss")
    for model in ("model", "stages/short"):
        assert runs.weights_name(tmp_path / model) == runs.weights_name(whole / model)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_live_run_keeps_out_another_and_saves_on_a_signal(job, tmp_path, number, status):
    endless = (*job, "--steps", 10**6, "--out", tmp_path)
    process = start(*endless)
    try:
        wait_for(process, lambda: logged_steps(tmp_path) > 5)
        if number == signal.SIGINT:
            code, stdout, stderr = run(*endless)
            assert (code, stdout) == (1, "") and "another live run" in stderr
    finally:
        process.send_signal(number)
        stderr = process.communicate(timeout=120)[1]
    assert process.returncode == status
    assert "the same command resumes" in stderr and "Traceback" not in stderr
    assert saved_steps(tmp_path / "checkpoints")[-1] == logged_steps(tmp_path)


def test_ctrl_c_while_compiling_exits_without_a_traceback(tmp_path):
    process = start("trinity-tiny", "--out", tmp_path)
    log = tmp_path / "train.log"
    wait_for(process, lambda: log.exists() and "compiling" in log.read_text())
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130


def test_the_log_names_backends_skipped_bases_and_the_mesh(real_data, tmp_path):
    genome = real_data / "eukaryotes" / "human_GRCh38_chr9_1-1000000.fa.gz"
    small = ("--set", "data.batch=2", "--set", "data.length=64", "--set", "log.held_out_bases=512")
    status, _, stderr = run(
        *("trinity-tiny", "--data", genome, "--steps", 2, *small, "--out", tmp_path),
        JAX_PLATFORMS="cpu",
        JAX_NUM_CPU_DEVICES="2",
    )
    assert status == 0, stderr
    for text in ("attention: xla backend", "gap", "2 devices, as a mesh of data 2"):
        assert text in stderr and text in (tmp_path / "train.log").read_text()
