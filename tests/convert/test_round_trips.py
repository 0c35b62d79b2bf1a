"""What an export writes, and that reading it gives everything back."""

import json
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from transformers.dynamic_module_utils import get_imports, get_relative_import_files

from jaxdna.checkpoints import exporting, load_model
from jaxdna.checkpoints.conversion import conversion
from jaxdna.checkpoints.exporting import ExportOptions, export_model
from jaxdna.checkpoints.tokenizer_files import tokenizer_files
from jaxdna.data.tokenizer import BASE_TOKENIZER, HYBRIDMOE_TOKENIZER
from jaxdna.errors import UserError
from tests.api.samples import ARCHITECTURES, SAVED
from tests.convert.conftest import SOURCES
from tests.convert.test_models import variant
from tests.hybridmoe.test_checkpoint import edit_config


@pytest.mark.parametrize(
    ("architecture", "changes", "target"),
    [
        ("ldarnet", {"compression": 2.5}, "folder"),
        ("ldarnet", {"compression": 2.5}, "model.pt"),
        ("hybridmoe", {"balancing": {"every": 7}}, "folder"),
        ("trinity", {}, "folder"),
    ],
)
def test_jax_to_torch_to_jax_is_bit_exact(tmp_path, architecture, changes, target):
    config, variables = variant(architecture, changes)
    written = export_model(tmp_path / target, config, variables, ExportOptions(shard_megabytes=0.001))
    assert target == "model.pt" or len(list(written.glob("model-*-of-*.safetensors"))) > 2
    assert load_model(written)[0] == config
    chex.assert_trees_all_equal(load_model(written)[1], variables, strict=True)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_no_setting_is_left_to_its_default(architecture):
    settings = exporting.torch_settings(load_model(SAVED / architecture)[0])
    config = conversion(architecture).config_from_torch(settings, "here")
    assert config.model_dump(exclude_unset=True) | {"architecture": architecture} == config.model_dump()


def test_the_golden_ldarnet_comes_back_exactly(sample, tmp_path):
    golden = torch.load(SOURCES["ldarnet"], weights_only=True)
    file = export_model(tmp_path / "pt", *sample("ldarnet"), ExportOptions(format="pt"))
    written = torch.load(file, weights_only=True)
    assert written["config"] == golden["config"]
    torch.testing.assert_close(written["model"], dict(golden["model"]), rtol=0, atol=0)
    folder = export_model(tmp_path / "hf", *sample("ldarnet"), ExportOptions())
    expected = {name: tensor.numpy() for name, tensor in golden["model"].items()}
    chex.assert_trees_all_equal(load_file(folder / "model.safetensors"), expected, strict=True)


def test_the_golden_hybridmoe_comes_back_exactly(sample, tmp_path):
    folders = export_model(tmp_path, *sample("hybridmoe"), ExportOptions()), SOURCES["hybridmoe"]
    chex.assert_trees_all_equal(*(load_file(folder / "model.safetensors") for folder in folders), strict=True)
    written, golden = (json.loads((folder / "config.json").read_text()) for folder in folders)
    assert {key: written[key] for key in golden} == golden


@pytest.mark.parametrize(("architecture", "target"), [("hybridmoe", "folder"), ("ldarnet", "model.pt")])
def test_bfloat16_rounds_the_parameters_and_nothing_else(sample, tmp_path, architecture, target):
    config, variables = sample(architecture)
    written = export_model(tmp_path / target, config, variables, ExportOptions(dtype="bfloat16"))
    rounded = jax.tree.map(lambda x: x.astype(jnp.bfloat16).astype(np.float32), variables["params"])
    chex.assert_trees_all_equal(load_model(written)[1], variables | {"params": rounded}, strict=True)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_folder_holds_all_of_its_code_and_needs_no_other_library(sample, tmp_path, architecture):
    main = export_model(tmp_path, *sample(architecture), ExportOptions()) / f"modeling_{architecture}.py"
    files = {str(file) for file in tmp_path.glob("*.py")}
    assert {str(main), *get_relative_import_files(main)} == files
    libraries = {name for file in files for name in get_imports(file)}
    assert libraries - sys.stdlib_module_names == {"torch", "transformers"}


@pytest.mark.parametrize("ours", [BASE_TOKENIZER, HYBRIDMOE_TOKENIZER])
@given(st.lists(st.sampled_from([*"ACGTNUacgtnuRy- é<>", "<mask>", "<MASK>", "<3>"])).map("".join))
def test_the_tokenizer_gives_our_ids(ours, text):
    theirs = Tokenizer.from_str(json.dumps(tokenizer_files(ours, 8)["tokenizer.json"]))
    ids = ours.encode(text).tolist()
    assert theirs.encode(text).ids == ids
    assert theirs.decode(ids, skip_special_tokens=False) == ours.decode(ids)


@pytest.mark.parametrize("existing", [False, True])
def test_a_failed_export_leaves_nothing(sample, tmp_path, monkeypatch, existing):
    monkeypatch.setattr(exporting, "model_card", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        export_model(tmp_path if existing else tmp_path / "new", *sample("trinity"), ExportOptions())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("architecture", "changes", "message"),
    [
        ("trinity", {"jaxdna": {"version": 3}}, "format version 3"),
        ("trinity", {"remove": ["gate"]}, "has no gate"),
        ("trinity", {"hidden_size": -1}, "hidden_size: .*greater than 0"),
        ("trinity", {"num_hidden_layers": 2}, "missing: model.layers.1.input_layernorm.weight"),
        ("trinity", {"groove_fusion": False}, "no place for: model.groove_fusion.conv_3.bias"),
        ("trinity", {"intermediate_size": 9}, r"gate_proj.weight is \(8, 8\), not \(9, 8\)"),
        ("hybridmoe", {"jaxdna": {"version": 1, "balancing/counts": [1]}}, "balancing/counts should be"),
    ],
)
def test_an_edited_config_is_refused_by_name(sample, tmp_path, architecture, changes, message):
    edit_config(export_model(tmp_path, *sample(architecture), ExportOptions()), **changes)
    with pytest.raises(UserError, match=message):
        load_model(tmp_path)


def test_loading_runs_none_of_the_folders_code(sample, tmp_path):
    for file in export_model(tmp_path, *sample("trinity"), ExportOptions()).glob("*.py"):
        file.write_text("raise SystemExit('this ran')")
    assert load_model(tmp_path)[0] == sample("trinity")[0]


def test_pickled_weights_in_a_folder(sample, tmp_path):
    weights = export_model(tmp_path, *sample("trinity"), ExportOptions()) / "model.safetensors"
    torch.save(jax.tree.map(torch.from_numpy, load_file(weights)), tmp_path / "pytorch_model.bin")
    weights.unlink()
    chex.assert_trees_all_equal(load_model(tmp_path)[1], sample("trinity")[1])


@pytest.mark.slow
def test_a_folder_is_written_and_read_without_torch(tmp_path):
    program = f"""
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
import jaxdna
jaxdna.load({str(SAVED / "trinity")!r}).save_torch({str(tmp_path)!r})
jaxdna.load({str(tmp_path)!r})
"""
    subprocess.run([sys.executable, "-c", program], check=True)
