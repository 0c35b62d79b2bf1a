import json
import os
import shlex
import signal
import socket

import chex
import pytest
import yaml

import jaxdna
from jaxdna import presets
from jaxdna.errors import UserError
from jaxdna_train import hosts, pretrain
from jaxdna_train.checkpoints import saved_steps
from tests.cluster.processes import JAXDNA, ROOT, free_port, on_two_hosts, run_all
from tests.train import runs


def write_config(folder, sections):
    (folder / "config.yaml").write_text(yaml.safe_dump(sections))
    return folder / "config.yaml"


def assert_same_losses(out, expected):
    rows, expected_rows = runs.rows(out), runs.rows(expected)
    assert [row["step"] for row in rows] == [row["step"] for row in expected_rows]
    for row, expected_row in zip(rows, expected_rows, strict=True):
        for key in ("loss", "held_out/cross_entropy", "baseline/neighbours"):
            assert row.get(key) == pytest.approx(expected_row.get(key), abs=1e-4), (row["step"], key)


@pytest.fixture(scope="module")
def config(genome, tmp_path_factory):
    """Wide enough to be split, and with a batch that two hosts cannot share equally."""
    sections = runs.settings(genome) | {"model": {"architecture": "stand-in", "width": 256}}
    sections["data"] |= {"batch": 7, "micro_batch": 3}
    sections["optimizer"] |= {"learning_rate": 0.005}
    return write_config(tmp_path_factory.mktemp("config"), sections)


@pytest.fixture(scope="module")
def unbroken(config, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    pretrain(config, out)
    return out


@pytest.mark.slow
def test_two_hosts_train_and_one_goes_on_after_the_other_is_killed(genome, tmp_path):
    sections = presets.read("hybridmoe-tiny") | {key: runs.settings(genome)[key] for key in ("data", "log")}
    sections |= {"checkpoint": {"every": 8}, "optimizer": {"steps": 16, "learning_rate": 1e-3}}
    config, out = write_config(tmp_path, sections), tmp_path / "run"
    lead, other = on_two_hosts(
        *(config, "--out", out, "--set", "mesh.expert=4"),
        devices=2,
        environments=({}, {"FAULT": "SIGKILL@12"}),
    )
    assert (lead.status, other.status) == (1, -signal.SIGKILL), lead.stderr
    assert "4 devices on 2 hosts" in lead.stderr and "expert 4" in lead.stderr
    assert "lost contact" in lead.stderr and "Traceback" not in lead.stderr
    assert saved_steps(out / "checkpoints") == [8]

    pretrain(config, out)
    assert "checkpoint of step 8" in (out / "train.log").read_text()
    pretrain(config, tmp_path / "unbroken")
    assert_same_losses(out, tmp_path / "unbroken")


@pytest.mark.slow
def test_a_run_survives_each_fault_in_turn_on_changing_meshes(config, unbroken, tmp_path):
    out = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        pretrain(config, out, progress=runs.at_step(3, lambda: signal.raise_signal(signal.SIGINT)))

    def resume(first, second, *arguments, **options):
        faults = ({"FAULT": first}, {"FAULT": second})
        lead, other = on_two_hosts(config, "--out", out, "--json", *arguments, environments=faults, **options)
        assert "Traceback" not in lead.stderr + other.stderr, lead.stderr + other.stderr
        return lead, other, saved_steps(out / "checkpoints")[-1]

    lead, other, step = resume("", "SIGTERM@6", "--set", "mesh.fsdp=2")
    assert (lead.status, other.status, step) == (-signal.SIGTERM, -signal.SIGTERM, 7)
    assert "the same command resumes" in lead.stderr and "resumes" not in other.stderr

    lead, other, step = resume("SIGTERM@12", "SIGTERM@12", "--set", "mesh.fsdp=2", devices=2)
    assert (lead.status, other.status, step) == (-signal.SIGTERM, -signal.SIGTERM, 13)

    lead, other, step = resume("SIGKILL@16", "")
    assert (lead.status, step) == (-signal.SIGKILL, 13) and other.status != 0

    lead, other, step = resume("", "QUOTA@16", "--set", "mesh.fsdp=2")
    assert (other.status, step) == (1, 13) and lead.status != 0
    assert "on host 1: cannot write a checkpoint" in other.stderr and "File too large" in other.stderr

    pretrain(config, out)
    assert "damaged" not in (out / "train.log").read_text()
    assert_same_losses(out, unbroken)


@pytest.mark.slow
def test_the_slurm_script_trains_and_each_host_does_only_its_part(config, unbroken, tmp_path):
    """Each of the two processes runs the script, with an `srun` that starts one task."""
    stubs = {
        "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
        "jaxdna": f'exec {shlex.join(JAXDNA)} "$@"',
    }
    for name, script in stubs.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    port, out = free_port(), tmp_path / "run"
    step = {"JOB_ID": 1, "STEP_NODELIST": "localhost", "NTASKS": 2, "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 2}
    common = {f"SLURM_{name}": value for name, value in (step | {"LOCALID": 0, "CPUS_PER_TASK": 1}).items()}
    common |= {"JAX_COORDINATOR_PORT": port, "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    common |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "JAXDNA_CACHE": tmp_path / "cache"}
    command = (ROOT / "scripts" / "pretrain.sbatch", config, "--out", out, "--set", "mesh.fsdp=2", "--json")
    lead, other = run_all(
        [command] * 2, [common | {"SLURM_PROCID": i, "DIARY": tmp_path / str(i)} for i in (0, 1)]
    )

    assert (lead.status, other.status) == (0, 0), lead.stderr + other.stderr
    assert json.loads(lead.stdout)["steps"] == 30 and "step 30" in lead.stderr
    assert other.stdout == "" and "step" not in other.stderr
    assert_same_losses(out, unbroken)
    chex.assert_trees_all_close(jaxdna.load(out).variables, jaxdna.load(unbroken).variables, atol=1e-4)
    lead_diary, other_diary = ((tmp_path / name).read_text().splitlines() for name in "01")
    assert lead_diary.count("packed") == 1 and {f"read {7 * step} 4" for step in range(30)} < {*lead_diary}
    assert other_diary[:30] == [f"read {7 * step + 4} 3" for step in range(30)]


@pytest.mark.slow
@pytest.mark.parametrize("differing", ["settings", "folder"])
def test_hosts_that_differ_are_refused_with_one_message(config, tmp_path, differing):
    second, message = {
        "settings": (("--set", "seed=1"), "host 1 and host 0 differ in settings"),
        "folder": (("--out", tmp_path / "elsewhere"), "on a shared file system"),
    }[differing]
    lead, other = on_two_hosts(config, "--out", tmp_path / "run", second=second)
    assert (lead.status, other.status) == (1, 1)
    assert message in lead.stderr and "Traceback" not in lead.stderr and "Error" not in other.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("127.0.0.1:7777", 2, None), "together"),
        ((None, 2, 0), "together"),
        (("127.0.0.1", 2, 0), "a free port"),
        (("127.0.0.1:70000", 2, 0), "a free port"),
        (("127.0.0.1:7777", 2, 2), "below --hosts 2"),
    ],
)
def test_wrong_options_are_refused_before_connecting(arguments, message):
    with pytest.raises(UserError, match=message):
        hosts.connect(*arguments)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(UserError, match="cannot listen"):
        hosts.connect(f"127.0.0.1:{server.getsockname()[1]}", 2, 0)


@pytest.mark.parametrize(
    ("tasks", "more", "owns"),
    [
        (2, {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, True),
        (8, {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, False),
        (8, {}, False),
        (8, {"CUDA_VISIBLE_DEVICES": "0"}, True),
        (4, {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "2"}, True),
    ],
)
def test_a_slurm_task_takes_all_the_gpus_that_only_it_sees(tasks, more, owns):
    assert (
        hosts.slurm_task_owns_its_gpus(
            {"SLURM_STEP_NUM_TASKS": str(tasks), "SLURM_STEP_NUM_NODES": "2"} | more
        )
        == owns
    )
