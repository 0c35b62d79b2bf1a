"""Hub ids, against a local cache in the hub's layout. Nothing here reaches a network."""

from pathlib import Path

import chex
import pytest
from huggingface_hub import constants

from jaxdna.checkpoints import hub, load_model
from jaxdna.errors import UserError
from tests.convert.conftest import SOURCES

COMMIT = "0123456789" * 4


@pytest.fixture(autouse=True)
def cached(tmp_path, monkeypatch):
    """Puts files into the cache under a hub id, as links to blobs."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.chdir(tmp_path)

    def add(hub_id, files):
        repository = tmp_path / "hub" / f"models--{hub_id.replace('/', '--')}"
        for folder in ("blobs", "refs", f"snapshots/{COMMIT}"):
            (repository / folder).mkdir(parents=True)
        (repository / "refs" / "main").write_text(COMMIT)
        for number, (name, content) in enumerate(files.items()):
            (repository / "blobs" / str(number)).write_bytes(content)
            (repository / "snapshots" / COMMIT / name).symlink_to(f"../../blobs/{number}")

    return add


def test_the_ldarnet_authors_repository(cached, sample):
    cached(
        "darlednik/LDARNet-110M",
        {"model_ckpt_110m.pt": SOURCES["ldarnet"].read_bytes(), "config.json": b"{}"},
    )
    chex.assert_trees_all_equal(load_model("darlednik/LDARNet-110M")[1], sample("ldarnet")[1])


@pytest.mark.parametrize("revision", ["", "@main", f"@{COMMIT}"])
def test_the_hybridmoe_authors_repository(cached, sample, revision):
    files = {
        name: (SOURCES["hybridmoe"] / name).read_bytes() for name in ("config.json", "model.safetensors")
    }
    cached("zhangchao162/HybridDNA", files)
    chex.assert_trees_all_equal(load_model(f"zhangchao162/HybridDNA{revision}")[1], sample("hybridmoe")[1])


def test_a_model_that_is_not_cached_or_has_no_weights(cached):
    with pytest.raises(UserError, match=r"someone/model does not exist as a path, and .* out of reach"):
        load_model("someone/model")
    cached("someone/model", {"config.json": b"{}"})
    with pytest.raises(UserError, match="holds no weights"):
        load_model("someone/model")


@pytest.mark.parametrize(
    "source",
    ["runs/dmeo", "./a/b", "../b", "~/no-such-model", "a/b/c", "a/b/", "a/model.pt", "a", Path("a/b")],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(monkeypatch, source):
    Path("runs").mkdir()
    monkeypatch.setattr(hub, "fetch", pytest.fail)
    with pytest.raises(UserError, match=f"{Path(source).name} does not exist; give the path"):
        load_model(source)
