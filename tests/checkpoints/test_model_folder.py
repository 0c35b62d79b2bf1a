import functools
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdna
from jaxdna.checkpoints import load_model, save_model
from jaxdna.errors import UserError
from tests.api.samples import ARCHITECTURES, SAVED


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(SAVED / "trinity", tmp_path / "model"))


def weights(folder):
    (file,) = folder.glob("weights-*")
    return file


def another(model):
    config, variables = model
    return config.model_copy(update={"context": 99}), jax.tree.map(lambda x: x + 1, variables)


def assert_same(model, other):
    assert model[0] == other[0]
    chex.assert_trees_all_equal(model[1], other[1], strict=True)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_folder_of_version_1_opens_and_computes_what_it_did(name):
    """These folders stand for users' saved models: never write them again to make this pass."""
    expected = json.loads((SAVED / "expected.json").read_text())
    model = jaxdna.load(SAVED / name, dtype="float32")
    for logits, stored in zip(model.logits(expected["sequences"]), expected[name], strict=True):
        np.testing.assert_allclose(logits[:, model.tokenizer.base_ids], stored, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_a_saved_model_opens_by_any_of_its_paths(tmp_path, folder, dtype):
    config, variables = load_model(folder)
    model = config, jax.tree.map(lambda x: np.asfortranarray(x.astype(dtype)), variables)
    run = tmp_path / "new" / "run"
    save_model(run / "model", *model)
    for path in (run, run / "model", run / "model" / "model.json"):
        assert_same(load_model(path), model)
    assert weights(run / "model").stat().st_mode == (run / "model" / "model.json").stat().st_mode


def test_saving_again_replaces_the_model_and_keeps_other_files(folder):
    (folder / "notes.txt").write_text("mine")
    new = another(load_model(folder))
    save_model(folder, *new)
    assert_same(load_model(folder), new)
    assert weights(folder) and (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("replacing", [True, False])
def test_a_save_that_stops_after_any_step_leaves_a_whole_model(tmp_path, folder, monkeypatch, replacing):
    old = load_model(folder)
    new, live = another(old), tmp_path / "live"
    live.mkdir()
    if replacing:
        folder.rename(live / "model")
    snapshots = []

    def after_snapshot(function, *arguments, **options):
        snapshots.append(shutil.copytree(live, tmp_path / str(len(snapshots))) / "model")
        return function(*arguments, **options)

    with monkeypatch.context() as patch:
        for name in ("fsync", "replace", "rename", "unlink"):
            patch.setattr(os, name, functools.partial(after_snapshot, getattr(os, name)))
        save_model(live / "model", *new)
    assert len(snapshots) > 4
    for snapshot in snapshots:
        if replacing or snapshot.exists():
            found = load_model(snapshot)
            assert_same(found, old if replacing and found[0] == old[0] else new)
        save_model(snapshot, *new)
        left = {file.name for file in snapshot.parent.rglob("*")} - {".lock"}
        assert left == {"model", "model.json", weights(snapshot).name}


@pytest.mark.slow
def test_a_reader_always_finds_a_whole_model_while_a_writer_runs_and_after_it_is_killed(folder):
    code = (
        "import sys, itertools, jax, numpy\n"
        "from jaxdna.checkpoints import load_model, save_model\n"
        "config, variables = load_model(sys.argv[1])\n"
        "for n in itertools.count(1):\n"
        "    filled = jax.tree.map(lambda x: numpy.full_like(x, n), variables)\n"
        "    save_model(sys.argv[1], config.model_copy(update={'context': n % 2 + 1}), filled)\n"
        "    if n == 1: print(flush=True)\n"
    )

    def saved_number():
        config, variables = load_model(folder)
        (number,) = np.unique(np.concatenate(jax.tree.leaves(variables), axis=None))
        assert config.context == number % 2 + 1
        return number

    with subprocess.Popen([sys.executable, "-c", code, folder], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            numbers = set()
            while len(numbers) < 10 and writer.poll() is None:
                numbers.add(saved_number())
                time.sleep(0.01)
        finally:
            writer.kill()
    assert len(numbers) == 10 and saved_number() >= max(numbers)


@pytest.mark.parametrize("name", ["thesis.tex", "model.json", "config.json"])
def test_a_folder_of_something_else_is_never_written_to(tmp_path, folder, name):
    other = tmp_path / "other"
    other.mkdir()
    (other / name).write_text("{}")
    for target in (other, other / name):
        with pytest.raises(UserError, match=r"not a jaxdna model|not written by jaxdna"):
            save_model(target, *load_model(folder))
    assert [file.read_text() for file in other.iterdir()] == ["{}"]


def test_variables_that_do_not_fit_never_replace_a_model(folder):
    config, variables = model = load_model(folder)
    with pytest.raises(UserError, match=r"cannot save .* missing: params/"):
        save_model(folder, config, variables["params"])
    assert_same(load_model(folder), model)


def test_the_context_can_be_edited(folder):
    rewrite(folder / "model.json", lambda data: data.replace(b'"context": 64', b'"context": 99'))
    assert jaxdna.load(folder).config.context == 99


def rewrite(file, change):
    file.write_bytes(change(file.read_bytes()))


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("weights-*", lambda data: data[:-9], "safetensors is cut off"),
        ("weights-*", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        ("model.json", lambda data: data[:50], "model.json is cut off"),
        ("model.json", lambda data: data.replace(b"weights-", b"other-"), "is missing"),
        ("model.json", lambda data: data.replace(b'"version": 1', b'"version": 3'), "version 3.*upgrade"),
        ("model.json", lambda data: data.replace(b'"layers": 1', b'"layers": 2'), "wrong shape: params/"),
    ],
)
def test_damage_is_named(folder, pattern, change, message):
    rewrite(next(folder.glob(pattern)), change)
    with pytest.raises(UserError, match=message):
        jaxdna.load(folder)


@pytest.mark.parametrize(
    ("source", "message"),
    [("absent", "does not exist"), ("ldarnet-tiny", "is a preset.*pretrain"), (".", "holds no model")],
)
def test_a_source_that_is_no_model_is_explained(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        jaxdna.load(source)
