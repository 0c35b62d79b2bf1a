"""`jaxdna convert`."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch

from jaxdna.checkpoints import load_model
from jaxdna.torch_models import modeling_trinity
from tests.api.samples import SAVED
from tests.convert.conftest import SOURCES

TRINITY = SAVED / "trinity"


@pytest.mark.parametrize("dtype", ["float32", "bf16"])
def test_there_and_back_with_verification(jaxdna_command, dtype):
    for arguments in ((TRINITY, "hf", "--to", "torch", "--dtype", dtype), ("hf", "back", "--to", "jax")):
        status, out, errors = jaxdna_command("convert", *arguments, "--verify", "--json")
        assert status == 0, errors
        assert json.loads(out)["verify"]["largest_difference"] < 1e-5
    # The name of the weights' file is their checksum.
    same = [file.name for file in Path("back").glob("weights-*")] == [
        x.name for x in TRINITY.glob("weights-*")
    ]
    assert same == (dtype == "float32")


def test_a_failed_verification_shows_the_layers(jaxdna_command, monkeypatch):
    monkeypatch.setattr(modeling_trinity.TrinityLayer, "forward", lambda self, x, *_: x + 1)
    status, out, errors = jaxdna_command("convert", TRINITY, "hf", "--to", "torch", "--verify", "--json")
    assert status == 1
    assert json.loads(out)["verify"]["layers"]["layer.0"] > 0.1
    assert "hf is written, but the logits" in errors


@pytest.mark.parametrize(
    ("arguments", "file"), [(["a/b.pt"], "a/b.pt"), (["a", "--format", "pt"], "a/model.pt")]
)
def test_the_authors_file(jaxdna_command, sample, arguments, file):
    assert jaxdna_command("convert", SOURCES["ldarnet"], *arguments, "--to", "torch")[0] == 0
    assert load_model(file)[0] == sample("ldarnet")[0]


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["code.pt", "out", "--to", "jax"], "code.pt is refused: loading it would run"),
        (["pickled", "out", "--to", "jax"], "pytorch_model.bin is refused: loading it would run"),
        (["cut.pt", "out", "--to", "jax"], "is cut off"),
        (["cut", "out", "--to", "jax"], "model.safetensors is cut off"),
        (["bert", "out", "--to", "jax"], "BertModel'], and jaxdna reads only LDARNet"),
        ([TRINITY, "out.pt", "--to", "torch"], "only LDARNet has a .pt format"),
        ([TRINITY, "out.pt", "--to", "torch", "--format", "hf"], "names a .pt file"),
        ([TRINITY, "out", "--to", "torch", "--shard-megabytes", "0"], "greater than 0"),
        ([TRINITY, "out", "--to", "jax", "--dtype", "bf16"], "go with --to torch"),
        ([TRINITY, "bert", "--to", "torch"], "bert exists, and is left as it is"),
        ([TRINITY, "bert", "--to", "jax"], "bert exists, and is left as it is"),
        ([SOURCES["ldarnet"], "cut.pt", "--to", "torch"], "cut.pt exists, and is left as it is"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(jaxdna_command, arguments, message):
    for folder in ("pickled", "cut", "bert"):
        Path(folder).mkdir()
        shutil.copyfile(SOURCES["hybridmoe"] / "config.json", f"{folder}/config.json")
    for file in ("code.pt", "pickled/pytorch_model.bin"):
        torch.save({"model": RunsCode()}, file)
    Path("cut.pt").write_bytes(SOURCES["ldarnet"].read_bytes()[:-99])
    Path("cut/model.safetensors").write_bytes((SOURCES["hybridmoe"] / "model.safetensors").read_bytes()[:-99])
    Path("bert/config.json").write_text('{"architectures": ["BertModel"], "model_type": "bert"}')
    before = set(Path().rglob("*"))
    status, out, errors = jaxdna_command("convert", *arguments)
    assert (status, out) == (1, "")
    assert message in errors
    assert set(Path().rglob("*")) == before
