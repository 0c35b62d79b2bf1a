"""Reading Hugging Face folders, as transformers and users write them."""

import json
import shutil
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jaxdna
from jaxdna.checkpoints.hybridmoe import name_table
from jaxdna.checkpoints.importing import read_checkpoint
from jaxdna.errors import UserError


@pytest.fixture
def folder(golden_folder, tmp_path):
    return shutil.copytree(golden_folder, tmp_path / "model", copy_function=shutil.copyfile)


@pytest.fixture
def tensors(golden_folder):
    return load_file(golden_folder / "model.safetensors")


def edit_config(folder, remove=(), **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if k not in remove}))


def write_shards(folder, tensors):
    (folder / "model.safetensors").unlink()
    weight_map = {name: f"model-0000{i % 3 + 1}-of-00003.safetensors" for i, name in enumerate(tensors)}
    for shard in set(weight_map.values()):
        save_file({name: x for name, x in tensors.items() if weight_map[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def stack_experts(tensors):
    for mlp in ("model.layers.1.mlp.experts", "model.layers.2.mlp.experts"):
        gate, up, down = (
            np.stack([tensors.pop(f"{mlp}.{expert}.{name}_proj.weight") for expert in range(12)])
            for name in ("gate", "up", "down")
        )
        tensors |= {f"{mlp}.gate_up_proj": np.concatenate([gate, up], axis=1), f"{mlp}.down_proj": down}
    return tensors


@pytest.mark.parametrize("stacked", [False, True])
def test_the_table_gives_their_tensors_back(golden_model, tensors, stacked):
    config, variables = golden_model
    exported = name_table(config, stacked).to_torch(variables)
    chex.assert_trees_all_equal(exported, stack_experts(tensors) if stacked else tensors)


def test_shards_of_stacked_bfloat16_experts_as_transformers_5_writes_them(folder, tensors, golden_model):
    write_shards(folder, {name: x.astype(jnp.bfloat16) for name, x in stack_experts(tensors).items()})
    edit_config(
        folder, remove=["rope_theta"], rope_parameters={"rope_theta": 50000.0, "rope_type": "default"}
    )
    config, variables, _ = read_checkpoint(folder)
    assert config == golden_model[0]
    rounded = jax.tree.map(lambda x: x.astype(jnp.bfloat16).astype(np.float32), golden_model[1])
    chex.assert_trees_all_equal(variables, rounded, strict=True)


def test_a_config_as_windows_saves_it(folder, golden_model):
    text = (folder / "config.json").read_text()
    (folder / "config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_checkpoint(folder)[0] == golden_model[0]


def test_an_unknown_tensor_is_named_unless_ignored(folder, tensors, golden_model):
    save_file(tensors | {"lm_head.dense.weight": np.ones((48, 48), np.float32)}, folder / "model.safetensors")
    with pytest.raises(UserError, match=r"lm_head\.dense\.weight.*ignore_tensors"):
        jaxdna.load(folder, ignore_tensors=["pooler.*"])
    # The pattern matches the head's own weight too, which must be kept.
    chex.assert_trees_all_equal(jaxdna.load(folder, ignore_tensors=["lm_head.*"]).variables, golden_model[1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["DeepseekV3ForCausalLM"]}, "describes.*DeepseekV3ForCausalLM"),
        ({"remove": ["architectures"], "model_type": "bert"}, "describes bert"),
        ({"remove": ["last_k_dense_replace"]}, "has no last_k_dense_replace"),
        ({"is_causal": True}, "is_causal is True"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "yarn"),
        ({"q_lora_rank": None}, "q_lora_rank: .*integer"),
        ({"num_hidden_layers": 5}, "missing: model.layers.3"),
        ({"v_head_dim": 16}, r"kv_b_proj.weight is \(96, 16\), not \(64, 16\)"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(UserError, match=message):
        jaxdna.load(folder)


@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors.index.json", "model-00002-of-00003.safetensors"]
)
def test_a_cut_off_file_is_named(folder, tensors, name):
    write_shards(folder, tensors)
    (folder / name).write_bytes((folder / name).read_bytes()[:-10])
    with pytest.raises(UserError, match=name):
        jaxdna.load(folder)


def test_a_missing_shard_is_named(folder, tensors):
    write_shards(folder, tensors)
    (folder / "model-00003-of-00003.safetensors").unlink()
    with pytest.raises(UserError, match=r"00003\.safetensors is missing"):
        jaxdna.load(folder)


def test_two_models_in_one_folder_are_refused(folder):
    shutil.copy((folder / "model.safetensors").rename(folder / "a.safetensors"), folder / "b.safetensors")
    with pytest.raises(UserError, match=r"both a\.safetensors and b\.safetensors"):
        jaxdna.load(folder)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [(np.ones(48, np.int8), "has type I8"), (np.full(48, np.nan, np.float32), "is not finite")],
)
def test_quantised_or_damaged_values_are_refused(folder, tensors, tensor, message):
    save_file(tensors | {"model.norm.weight": tensor}, folder / "model.safetensors")
    with pytest.raises(UserError, match=f"model.norm.weight {message}"):
        jaxdna.load(folder)


@pytest.mark.slow
def test_logits_from_a_folder_without_torch(folder):
    program = f"""
import json, pathlib, sys
sys.modules["torch"] = None
import jaxdna, numpy
folder = pathlib.Path({str(folder)!r})
logits = jaxdna.load(folder, dtype="float32").logits(json.loads((folder / "sequences.json").read_text()))
for number, ours in enumerate(logits):
    assert abs(ours - numpy.load(folder / "expected.npz")[f"{{number}}/logits"]).max() < 1e-4
"""
    subprocess.run([sys.executable, "-c", program], check=True)
