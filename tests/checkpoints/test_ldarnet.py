import argparse
import json
import os
import sys
from pathlib import Path

import chex
import pytest
import torch

from jaxdna import presets
from jaxdna.checkpoints import ldarnet, load_model
from jaxdna.checkpoints.variables import abstract_variables
from jaxdna.errors import UserError
from tests.api.samples import GOLDEN

FILE = GOLDEN / "ldarnet" / "model.pt"
MIXER = "backbone.decoder.layers.0.mixer"


@pytest.fixture
def checkpoint():
    return torch.load(FILE, weights_only=True)


@pytest.fixture
def reload(tmp_path):
    def save_and_load(checkpoint, **options):
        torch.save(checkpoint, tmp_path / "saved.pt", **options)
        return load_model(tmp_path / "saved.pt")

    return save_and_load


@pytest.mark.parametrize("size", ["2m", "110m"])
def test_the_table_gives_the_released_models_names_and_shapes(size):
    config = presets.model_config(presets.read(f"ldarnet-{size}")["model"], size)
    shapes = ldarnet.name_table(config).torch_shapes(abstract_variables(config))
    expected = json.loads((GOLDEN / "ldarnet" / f"keys-{size}.json").read_text())
    assert {name: list(tensor.shape) for name, tensor in shapes.items()} == expected


def test_the_table_covers_nested_stages_and_the_fixed_grid(checkpoint):
    config = ldarnet.config_from_torch(checkpoint["config"], "here").model_dump()
    config |= {key: (value[0], *value) for key, value in config.items() if value and isinstance(value, tuple)}
    config |= {"layout": ["T1", ["m1", ["m1T1m1"], "m1"], "m1"], "boundaries": "fixed"}
    config = presets.model_config(config | {"feed_forward_widths": [128] * 3}, "here")
    names = ldarnet.name_table(config).torch_shapes(abstract_variables(config))
    assert "backbone.main_network.main_network.main_network.layers.2.mixer.bwd.D" in names
    assert [name for name in names if "pad_" in name or "routing" in name] == [
        "backbone.main_network.main_network.pad_dimension"
    ]


def test_a_round_trip_returns_every_tensor_exactly(checkpoint):
    config, variables = load_model(FILE)
    expected = {name: tensor.numpy() for name, tensor in checkpoint["model"].items()}
    chex.assert_trees_all_equal(ldarnet.name_table(config).to_torch(variables), expected, strict=True)


@pytest.mark.parametrize(
    ("prefix", "args", "zipped"),
    [
        ("module._orig_mod.", argparse.Namespace(lr=5e-4, out=Path("runs"), betas=(0.9, 0.95)), True),
        ("module.", {"lr": 5e-4}, False),
    ],
)
def test_a_training_scripts_file_gives_the_same_model(checkpoint, reload, prefix, args, zipped):
    moments = {"step": torch.tensor(7.0), "exp_avg": torch.ones(3), "exp_avg_sq": torch.ones(3)}
    optimiser = {
        "state": {0: moments},
        "param_groups": [{"betas": (0.9, 0.95), "params": [0]}],
    }
    state = {prefix + name: tensor for name, tensor in checkpoint["model"].items()}
    saved = checkpoint | {"model": state, "opt": optimiser, "args": args}
    _, variables = reload(saved, _use_new_zipfile_serialization=zipped)
    chex.assert_trees_all_equal(variables, load_model(FILE)[1])


def test_bfloat16_weights_load_as_float32(checkpoint, reload):
    checkpoint["model"] = {name: tensor.bfloat16() for name, tensor in checkpoint["model"].items()}
    chex.assert_trees_all_close(reload(checkpoint)[1], load_model(FILE)[1], rtol=2**-8, strict=True)


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("model", f"{MIXER}.bwd.D", None, f"missing: {MIXER}.bwd.D"),
        ("model", "classifier.weight", torch.ones(2), "unexpected: classifier.weight"),
        ("model", "lm_head.weight", torch.ones(64, 7), r"lm_head.weight is \(64, 7\), not \(7, 64\)"),
        ("model", "lm_head.weight", [1.0], "lm_head.weight should be a tensor"),
        ("model", "lm_head.weight", torch.full((7, 64), torch.nan), "lm_head.weight is not finite"),
        ("model", "module.lm_head.weight", torch.ones(7, 64), "lm_head.weight twice"),
        ("model", f"{MIXER}.bwd.out_proj.weight", torch.ones(64, 128), "bwd.out_proj.weight differs from"),
        ("config", "d_model", None, "no 'd_model'"),
        ("config", "mode", "clm", "config.mode is 'clm'"),
        ("config", "tie_embeddings", True, "tie_embeddings"),
        ("config", "ssm_cfg", {"ngroups": 2}, "ssm_cfg.ngroups is not supported"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_by_name(checkpoint, reload, section, key, value, message):
    checkpoint[section][key] = value
    if value is None:
        del checkpoint[section][key]
    with pytest.raises(UserError, match=message):
        reload(checkpoint)


def test_a_bare_state_dict_is_explained(checkpoint, reload):
    with pytest.raises(UserError, match="no `model` dictionary"):
        reload(checkpoint["model"])


def test_a_pickle_runs_no_code(checkpoint, reload, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(UserError, match=r"refused: loading it would run \w+\.mkdir"):
        reload(checkpoint | {"args": MakesFolder()})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [FILE.read_bytes()[:100_000], b"", b">chr1\nACGT\n"], ids=len)
def test_a_cut_off_or_foreign_file_is_named(tmp_path, content):
    (tmp_path / "bad.pt").write_bytes(content)
    with pytest.raises(UserError, match=r"bad\.pt .* is cut off, damaged or not a PyTorch checkpoint"):
        load_model(tmp_path)


def test_without_torch_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match="`torch` extra"):
        load_model(FILE)
