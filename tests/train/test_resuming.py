import contextlib
import json
import shutil
import signal
from pathlib import Path

import chex
import filelock
import pytest

import jaxdna
from jaxdna.errors import UserError
from jaxdna_train import pretrain
from jaxdna_train.checkpoints import Checkpoints, saved_steps
from jaxdna_train.layout import Layout
from jaxdna_train.overrides import parse_config
from tests.train import runs

pytestmark = pytest.mark.usefixtures("no_plot")


class Crash(Exception):
    pass


def crash():
    raise Crash


def crash_at(step, config, out, **options):
    with pytest.raises(Crash):
        pretrain(config, out, progress=runs.at_step(step, crash), **options)


def assert_same_run(out, expected):
    assert runs.rows(out) == runs.rows(expected)
    assert runs.tensorboard_scalars(out, "loss") == runs.tensorboard_scalars(expected, "loss")
    assert runs.weights_name(out / "model") == runs.weights_name(expected / "model")


@pytest.mark.parametrize("step", [4, 17])
def test_a_crashed_run_resumes_exactly(genome, unbroken, tmp_path, step):
    crash_at(step, runs.settings(genome), tmp_path)
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"step": 17, "lo')
    pretrain(runs.settings(genome), tmp_path)
    assert_same_run(tmp_path, unbroken)


def test_ctrl_c_saves_the_step_in_hand(genome, unbroken, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        pretrain(
            runs.settings(genome),
            tmp_path,
            progress=runs.at_step(13, lambda: signal.raise_signal(signal.SIGINT)),
        )
    assert saved_steps(tmp_path / "checkpoints") == [10, 13]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    pretrain(runs.settings(genome), tmp_path)
    assert_same_run(tmp_path, unbroken)


def test_the_model_of_an_unfinished_run_is_its_checkpoints(genome, tmp_path):
    crash_at(19, runs.settings(genome), tmp_path)
    model = jaxdna.load(tmp_path)
    with contextlib.closing(Checkpoints(tmp_path / "checkpoints", 2, ())) as checkpoints:
        state = checkpoints.restore(10, Layout.of(parse_config(runs.settings(genome), "")).shapes)
    assert state.step == 10
    chex.assert_trees_all_equal(state.variables, model.variables)


def test_settings_that_leave_the_result_alone_may_change(genome, unbroken, tmp_path):
    out = tmp_path / "run"
    crash_at(17, runs.settings(genome), out)
    moved = shutil.copy(genome, tmp_path / "moved.fa")
    free = {
        "data.micro_batch": 3,
        "execution.remat": True,
        "execution.unroll": True,
        "log.every": 5,
        "checkpoint.every": 7,
    }
    pretrain(runs.settings(moved), out, overrides=free)
    assert [row["step"] for row in runs.rows(out)] == [*range(1, 11), 15, 20, 25, 30]
    for key in ("loss", "held_out/cross_entropy"):
        assert runs.rows(out)[-1][key] == pytest.approx(runs.rows(unbroken)[-1][key], rel=1e-4)


def test_a_run_of_the_first_release_resumes(tmp_path):
    golden = shutil.copytree(Path(__file__).parents[1] / "golden" / "run-v1", tmp_path / "golden")
    pretrain(runs.settings(golden / "genome.fa"), golden / "run")
    assert "checkpoint of step 10" in (golden / "run" / "train.log").read_text()
    losses = [row["loss"] for row in runs.rows(golden / "run")]
    assert losses == pytest.approx(json.loads((golden / "losses.json").read_text()), rel=1e-4)


def test_a_different_config_is_refused_by_key(genome, unbroken, finished):
    changes = {"optimizer.learning_rate": 0.01, "model.width": 4}
    with pytest.raises(UserError) as caught:
        pretrain(runs.settings(genome), finished, steps=40, overrides=changes)
    for difference in ("model.width was 8 and is now 4", "optimizer.steps was 30", "learning_rate was 0.05"):
        assert difference in str(caught.value)
    with pytest.raises(UserError, match="stages was"):
        pretrain(runs.staged_settings(), finished, data=genome.parent)
    assert (finished / "run.json").read_bytes() == (unbroken / "run.json").read_bytes()


def test_one_changed_base_is_refused(genome, finished, tmp_path):
    text = genome.read_text()
    edited = tmp_path / genome.name
    edited.write_text(text[:500] + ("C" if text[500] == "A" else "A") + text[501:])
    with pytest.raises(UserError, match="the data has changed"):
        pretrain(runs.settings(edited), finished)


def test_a_second_live_run_is_refused(genome, finished):
    with filelock.FileLock(finished / ".lock"), pytest.raises(UserError, match="another live run"):
        pretrain(runs.settings(genome), finished)


@pytest.mark.parametrize(("name", "message"), [("notes.txt", "is not empty"), ("run.json", "not jaxdna's")])
def test_a_folder_of_other_things_is_left_alone(genome, tmp_path, name, message):
    (tmp_path / name).write_text("{}")
    with pytest.raises(UserError, match=message):
        pretrain(runs.settings(genome), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_later_format_is_refused(genome, finished):
    record = json.loads((finished / "run.json").read_text())
    (finished / "run.json").write_text(json.dumps(record | {"format_version": 2}))
    with pytest.raises(UserError, match="format version 2"):
        pretrain(runs.settings(genome), finished)


def cut_off(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "pattern"),
    [
        (cut_off, "state/**/d/*"),
        (flip_a_bit, "state/**/d/*"),
        (shutil.rmtree, "state"),
        (cut_off, "checksums.json"),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(
    genome, unbroken, finished, messages, damage, pattern
):
    damage(max((finished / "checkpoints/step-00000030").glob(pattern), key=lambda path: path.stat().st_size))
    pretrain(runs.settings(genome), finished)
    assert "step-00000030 is damaged" in messages.text and "checkpoint of step 20" in messages.text
    assert_same_run(finished, unbroken)


def test_with_every_checkpoint_damaged_the_model_is_kept(genome, unbroken, finished):
    for file in finished.glob("checkpoints/*/position.json"):
        flip_a_bit(file)
    with pytest.raises(UserError, match=r"every checkpoint .* --init"):
        pretrain(runs.settings(genome), finished)
    assert_same_run(finished, unbroken)


@pytest.mark.parametrize("deleted", [None, "checkpoints", "model"])
def test_running_a_finished_run_again_trains_nothing(genome, unbroken, finished, deleted):
    if deleted:
        shutil.rmtree(finished / deleted)
    result = pretrain(runs.settings(genome), finished, progress=lambda *_: crash())
    assert result == {"model": str(finished / "model"), **json.loads((unbroken / "result.json").read_text())}
    assert (finished / "metrics.jsonl").read_bytes() == (unbroken / "metrics.jsonl").read_bytes()
    assert_same_run(finished, unbroken)


def test_a_run_resumes_after_its_initial_model_is_gone(genome, finished, tmp_path):
    crash_at(17, runs.settings(genome), tmp_path / "next", init=finished)
    shutil.rmtree(finished)
    assert pretrain(runs.settings(genome), tmp_path / "next", init=finished)["steps"] == 30


@pytest.fixture(scope="module")
def staged(tmp_path_factory, genome):
    out = tmp_path_factory.mktemp("staged")
    pretrain(runs.staged_settings(), out, data=genome.parent)
    return out


def test_each_stage_has_its_schedule_and_keeps_its_last_checkpoint(staged):
    rows = runs.rows(staged)
    assert [row["stage"] for row in rows] == ["short"] * 14 + ["long"] * 36
    rates = [rows[step - 1]["learning_rate"] for step in (1, 14, 15, 30, 50)]
    assert rates == pytest.approx([0.05, 0.005, 0.01 / 3, 0.01, 0.0005], rel=1e-4)
    assert saved_steps(staged / "checkpoints") == [14, 40, 50]
    assert [jaxdna.load(staged / "stages" / name).config.context for name in ("short", "long")] == [32, 64]
    names = [runs.weights_name(staged / path) for path in ("stages/short", "stages/long", "model")]
    assert names[0] != names[1] == names[2]


@pytest.mark.parametrize("step", [12, 16, 27])
def test_a_staged_run_resumes_inside_or_between_stages(genome, staged, tmp_path, step):
    crash_at(step, runs.staged_settings(), tmp_path, data=genome.parent)
    if step == 16:  # As if killed between the stage's checkpoint and its model.
        shutil.rmtree(tmp_path / "stages")
    pretrain(runs.staged_settings(), tmp_path, data=genome.parent)
    assert_same_run(tmp_path, staged)
    assert runs.weights_name(tmp_path / "stages/short") == runs.weights_name(staged / "stages/short")


def test_a_later_stages_missing_data_is_found_before_training(genome, tmp_path):
    shutil.copy(genome, tmp_path)
    with pytest.raises(UserError, match=r"sec\*\.fa"):
        pretrain(runs.staged_settings(), tmp_path / "run", data=tmp_path)
    assert not (tmp_path / "run").exists()
