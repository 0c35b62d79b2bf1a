import json
import shutil

import chex
import jax
import numpy as np
import pytest

import jaxdna
from jaxdna.errors import UserError
from jaxdna.layers.execution import Execution
from jaxdna.parallel import make_mesh
from jaxdna_train import memory, pretrain
from jaxdna_train.config import BatchedDataConfig, Stage
from jaxdna_train.monitor import MOST_SKIPPED_IN_A_ROW
from jaxdna_train.peak import peak_rate
from tests.train import runs

pytestmark = pytest.mark.usefixtures("no_plot")


def test_a_run_learns_and_leaves_its_outputs(unbroken):
    rows = runs.rows(unbroken)
    assert [row["step"] for row in rows] == list(range(1, 31))
    assert [row["step"] for row in rows if "held_out/cross_entropy" in row] == [15, 30]
    assert rows[-1]["held_out/cross_entropy"] < rows[-1]["baseline/base_frequencies"] - 0.1
    assert 0 < rows[-1]["openness"] < 1
    assert runs.tensorboard_scalars(unbroken, "loss") == [(row["step"], row["loss"]) for row in rows]
    assert (unbroken / "loss.png").read_bytes().startswith(b"\x89PNG")
    assert sorted(path.name for path in (unbroken / "checkpoints").iterdir()) == [
        "step-00000020",
        "step-00000030",
    ]
    assert jaxdna.load(unbroken).variables["balance"]["tilt"] > 0


def test_mfu_is_three_forward_passes_over_the_peak(unbroken):
    result = json.loads((unbroken / "result.json").read_text())
    peak = peak_rate(Execution(), jax.devices()[0].device_kind).flops
    assert result["mfu"] == pytest.approx(3 * (4 * 8 * 7) * result["bases_per_second"] / peak)


@pytest.mark.parametrize(
    ("kind", "teraflops"),
    [
        ("NVIDIA A100-SXM4-80GB", 312),
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA H200", 989),
    ],
)
def test_known_cards_take_the_data_sheets_peak(kind, teraflops):
    assert peak_rate(Execution(dtype="bfloat16"), kind) == (teraflops * 1e12, "data sheet")


def test_a_card_with_a_similar_name_is_measured():
    assert peak_rate(Execution(), "NVIDIA RTX A1000").source == "measured matmul"


def test_the_seed_changes_the_run(genome, unbroken, tmp_path):
    pretrain(runs.settings(genome), tmp_path, overrides={"seed": 1, "data.held_out": 0})
    assert runs.rows(tmp_path)[0]["loss"] != runs.rows(unbroken)[0]["loss"]
    assert "held_out/cross_entropy" not in runs.rows(tmp_path)[-1]


def test_training_goes_on_from_a_model_and_leaves_it_usable(genome, unbroken, tmp_path):
    model = jaxdna.load(unbroken)
    before = jax.tree.map(np.array, model.variables)
    other_sizes = runs.settings(genome) | {"model": {"architecture": "stand-in", "width": 3}}
    for name, init in (("path", unbroken), ("object", model)):
        pretrain(other_sizes, tmp_path / name, init=init, steps=3)
    assert runs.rows(tmp_path / "path") == runs.rows(tmp_path / "object")
    assert runs.rows(tmp_path / "path")[0]["loss"] < runs.rows(unbroken)[0]["loss"] - 0.3
    chex.assert_trees_all_equal(model.variables, before)
    with pytest.raises(UserError, match="wrong shape"):
        pretrain(other_sizes, tmp_path / "resized", init=unbroken, overrides={"model.width": 3})


def test_non_finite_steps_are_logged_and_skipped(genome, tmp_path, messages):
    result = pretrain(runs.settings(genome), tmp_path, overrides={"model.poison": [0], "log.every": 10})
    rows = runs.rows(tmp_path)
    skipped = [row for row in rows if row["skipped"]]
    assert len(skipped) == result["skipped_steps"] == messages.text.count("update was skipped") > 0
    assert all(row["loss"] is None for row in skipped)
    assert len({row["step"] for row in rows}) == len(rows)
    chex.assert_tree_all_finite(jaxdna.load(tmp_path).variables)


def test_a_diverged_run_stops_and_does_not_block_the_corrected_command(genome, unbroken, tmp_path):
    hopeless = {"model.poison": [0, 1, 2, 3, 5], "log.every": 1000, "checkpoint.every": 1000}
    with pytest.raises(UserError, match=f"step {MOST_SKIPPED_IN_A_ROW}: .* lower optimizer.learning_rate"):
        pretrain(runs.settings(genome), tmp_path, steps=500, overrides=hopeless)
    pretrain(runs.settings(genome), tmp_path)
    assert runs.rows(tmp_path) == runs.rows(unbroken)


def test_a_full_disk_leaves_the_earlier_checkpoint(genome, unbroken, tmp_path, monkeypatch):
    full = shutil.disk_usage(tmp_path)._replace(free=100)
    fill_the_disk = runs.at_step(19, lambda: monkeypatch.setattr(shutil, "disk_usage", lambda path: full))
    with pytest.raises(UserError, match="free some space"):
        pretrain(runs.settings(genome), tmp_path, progress=fill_the_disk)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-00000010"]
    monkeypatch.undo()
    pretrain(runs.settings(genome), tmp_path)
    assert runs.rows(tmp_path) == runs.rows(unbroken)


def test_a_step_too_large_for_memory_names_the_setting(genome, tmp_path):
    huge = {"model.width": 2**16, "data.batch": 2**16}
    with pytest.raises(
        UserError, match=r"a step needs .* lower data.micro_batch from 65536 .*execution.remat"
    ):
        pretrain(runs.settings(genome), tmp_path, overrides=huge)


def test_a_model_too_large_for_memory_is_refused_before_it_is_made(genome, tmp_path):
    with pytest.raises(UserError, match="lower the sizes under `model`"):
        pretrain(runs.settings(genome), tmp_path, overrides={"model.width": 2**34})


def test_a_failed_allocation_names_what_is_left_to_lower():
    stage = Stage(
        name="main", data=BatchedDataConfig(micro_batch=1, length=512), execution=Execution(remat=True)
    )
    mesh = make_mesh(devices=jax.devices()[:1])
    with (
        pytest.raises(UserError, match=r"lower data\.length from 512"),
        memory.explaining_exhaustion(stage, mesh),
    ):
        jax.numpy.zeros((2**25, 2**25)).block_until_ready()
    with pytest.raises(ValueError, match="unrelated"), memory.explaining_exhaustion(stage, mesh):
        raise ValueError("unrelated")


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU reports its own limit")
def test_a_containers_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "memory").mkdir()
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        (tmp_path / name).write_text("1000\n")
    monkeypatch.setattr(memory, "_CONTAINER", tmp_path)
    assert memory.free_bytes() < 1000
