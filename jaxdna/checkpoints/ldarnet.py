"""The LDARNet authors' checkpoint: its config, and its names for our variables."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import PyTree

from jaxdna import presets
from jaxdna.checkpoints.conversion import (
    EXTRAS,
    VERSION,
    Conversion,
    check_fixed_settings,
    read_extras,
    settings_to_torch,
)
from jaxdna.checkpoints.name_table import Entry, NameTable, self_attention, transposed
from jaxdna.checkpoints.torch_file import read_torch_file, state_dict_arrays, write_torch_file
from jaxdna.checkpoints.variables import abstract_variables
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.errors import UserError
from jaxdna.models.ldarnet_config import LDARNetConfig, parse_stack

logger = logging.getLogger(__name__)

# The authors' config holds none of these, not even their training length.
_OUR_SETTINGS = {
    "max_position_embeddings": "context",
    "compression": "compression",
    "boundaries": "boundaries",
    "initializer_range": "initial_std",
    "embedding_std": "embedding_std",
}
_CONTEXT = 4096
_CHUNK_SIZE = 256
_HEAD_WIDTH = 64
_DIRECTIONS = ("fwd", "bwd")
_EACH_DIRECTION = {
    "conv1d.bias": "conv_bias",
    "dt_bias": "step_bias",
    "A_log": "log_decay_rate",
    "D": "skip",
    "norm.weight": "scale",
}
_FIXED_SETTINGS = {
    "vocab_size": BASE_TOKENIZER.vocabulary_size,
    "pad_token_id": BASE_TOKENIZER.pad_id,
    "mask_token_id": BASE_TOKENIZER.mask_id,
    "mode": "mlm",
}
_MAMBA_SETTINGS = {
    "d_state": "state_size",
    "d_conv": "conv_taps",
    "expand": "expand",
    "headdim": "mamba_head_width",
}


def read_checkpoint(file: Path) -> tuple[LDARNetConfig, PyTree]:
    checkpoint = read_torch_file(file)
    for key in ("model", "config"):
        if not isinstance(checkpoint, Mapping) or not isinstance(checkpoint.get(key), Mapping):
            raise UserError(
                f"{file} has no `{key}` dictionary; an LDARNet checkpoint holds the state dict under "
                "`model` and the architecture under `config`"
            )
    config = config_from_torch({**checkpoint["config"], **read_extras(checkpoint, str(file))}, str(file))
    tensors = state_dict_arrays(checkpoint["model"], str(file))
    return config, name_table(config).from_torch(tensors, abstract_variables(config), str(file))


def write_checkpoint(file: Path, config: LDARNetConfig, variables: PyTree, dtype: str) -> None:
    if config.boundaries == "fixed":
        logger.warning("the authors' code has no fixed grid, so only jaxdna can run %s", file)
    extras = {"version": VERSION, **settings_to_torch(config, _OUR_SETTINGS)}
    others = {"config": _authors_config(config), "step": 0, EXTRAS: extras}
    write_torch_file(file, name_table(config).to_torch(variables), dtype, others)


def config_from_torch(theirs: Mapping[str, Any], where: str) -> LDARNetConfig:
    check_fixed_settings(theirs, _FIXED_SETTINGS, f"{where}: config.")
    if theirs.get("tie_embeddings"):
        raise UserError(f"{where}: config.tie_embeddings is set, and only an untied head is supported")
    try:
        mamba, attention = dict(theirs["ssm_cfg"]), theirs["attn_cfg"]
        ours = {
            "architecture": "ldarnet",
            "context": _CONTEXT,
            "layout": theirs["arch_layout"],
            "widths": theirs["d_model"],
            "feed_forward_widths": theirs["d_intermediate"],
            "attention_heads": attention["num_heads"],
            "rotary_widths": attention["rotary_emb_dim"],
            "attention_radii": [None if radius == -1 else radius for radius in attention["window_size"]],
            "fold": 1,
            "groove_sizes": (),
        }
    except KeyError as error:
        raise UserError(f"{where}: the config has no {error}, so this is not an LDARNet checkpoint") from None
    except (TypeError, ValueError) as error:
        raise UserError(f"{where}: config.ssm_cfg or config.attn_cfg is malformed: {error}") from None
    # The scan's chunk size changes only rounding; any other setting could change the function.
    if unknown := [key for key in mamba if key not in (*_MAMBA_SETTINGS, "chunk_size")]:
        raise UserError(f"{where}: config.ssm_cfg.{unknown[0]} is not supported")
    ours |= {name: mamba[key] for key, name in _MAMBA_SETTINGS.items() if key in mamba}
    ours |= {name: theirs[key] for key, name in _OUR_SETTINGS.items() if key in theirs}
    return presets.validate(LDARNetConfig, ours, where, "config")


def config_to_torch(config: LDARNetConfig) -> dict[str, Any]:
    layers = sum(len(config.letters(stage)) for stage in range(len(config.stages)))
    usual = {"hidden_size": config.widths[0], "num_hidden_layers": layers}
    return _authors_config(config) | settings_to_torch(config, _OUR_SETTINGS) | usual


def _authors_config(config: LDARNetConfig) -> dict[str, Any]:
    if config.fold > 1 or config.groove_sizes:
        raise UserError("PyTorch's LDARNet has no `fold` or `groove_sizes`, so this model runs in JAX only")
    ours, mamba = config.model_dump(mode="json"), settings_to_torch(config, _MAMBA_SETTINGS)
    if config.mamba_head_width == _HEAD_WIDTH:
        del mamba["headdim"]
    return {
        "arch_layout": ours["layout"],
        "d_model": ours["widths"],
        "d_intermediate": ours["feed_forward_widths"],
        "ssm_cfg": mamba | {"chunk_size": _CHUNK_SIZE},
        "attn_cfg": {
            "num_heads": ours["attention_heads"],
            "rotary_emb_dim": ours["rotary_widths"],
            "window_size": [-1 if radius is None else radius for radius in config.attention_radii],
        },
        "tie_embeddings": False,
        **_FIXED_SETTINGS,
    }


def name_table(config: LDARNetConfig) -> NameTable:
    return NameTable(
        [
            Entry("embeddings.weight", "params/embedding/embedding"),
            *_stage(config, config.layout, 0, "backbone", "params/backbone"),
            Entry("lm_head.weight", "params/head/kernel", transposed),
        ]
    )


def _stage(config: LDARNetConfig, layout: Any, depth: int, theirs: str, ours: str) -> Iterator[Entry]:
    if depth and config.widths[depth] > config.widths[depth - 1]:
        yield Entry(f"{theirs}.pad_dimension", f"{ours}/widening")
    if len(layout) == 1:
        yield from _stack(layout[0], f"{theirs}.main_network", f"{ours}/stack")
        return
    encoder, inner, decoder = layout
    yield from _stack(encoder, f"{theirs}.encoder", f"{ours}/encoder")
    yield from _stage(config, inner, depth + 1, f"{theirs}.main_network", f"{ours}/inner")
    yield from _stack(decoder, f"{theirs}.decoder", f"{ours}/decoder")
    if config.boundaries != "fixed":
        yield Entry(f"{theirs}.routing_module.q_proj_layer.weight", f"{ours}/router/query/kernel", transposed)
        yield Entry(f"{theirs}.routing_module.k_proj_layer.weight", f"{ours}/router/key/kernel", transposed)
    yield Entry(f"{theirs}.residual_proj.weight", f"{ours}/skip/kernel", transposed)
    yield Entry(f"{theirs}.residual_proj.bias", f"{ours}/skip/bias")


def _stack(layout: str, theirs: str, ours: str) -> Iterator[Entry]:
    layers = [
        (letter, f"{ours}/group_{group}", (position,))
        for group, (letter, count) in enumerate(parse_stack(layout))
        for position in range(count)
    ]
    for number, (letter, group, index) in enumerate(layers):
        layer = f"{theirs}.layers.{number}"
        yield Entry(f"{layer}.norm1.weight", f"{group}/mixer_norm/scale", index=index)
        mixer = _mamba if letter.lower() == "m" else self_attention
        yield from mixer(f"{layer}.mixer", f"{group}/mixer", index)
        if letter.isupper():
            up, gate, down = (f"{group}/feed_forward/{name}/kernel" for name in ("up", "gate", "down"))
            yield Entry(f"{layer}.norm2.weight", f"{group}/feed_forward_norm/scale", index=index)
            yield Entry(f"{layer}.mlp.fc1.weight", (up, gate), transposed, index)
            yield Entry(f"{layer}.mlp.fc2.weight", down, transposed, index)
    yield Entry(f"{theirs}.rmsnorm.weight", f"{ours}/norm/scale")


def _mamba(theirs: str, ours: str, index: tuple[int]) -> Iterator[Entry]:
    for their_name, our_name in (("in_proj", "input"), ("out_proj", "output")):
        tied = tuple(f"{theirs}.{direction}.{their_name}.weight" for direction in _DIRECTIONS)
        yield Entry(tied, f"{ours}/{our_name}/kernel", transposed, index)
    for side, direction in enumerate(_DIRECTIONS):
        yield Entry(f"{theirs}.{direction}.conv1d.weight", f"{ours}/conv_kernel", _depthwise, (*index, side))
        for their_name, our_name in _EACH_DIRECTION.items():
            yield Entry(f"{theirs}.{direction}.{their_name}", f"{ours}/{our_name}", index=(*index, side))


def _depthwise(kernel: np.ndarray) -> np.ndarray:
    """(taps, channels) as (channels, 1, taps)."""
    return kernel.T[:, None, :]


CONVERSION = Conversion(
    title="LDARNet",
    model_type="ldarnet",
    classes={
        "AutoConfig": "LDARNetConfig",
        "AutoModel": "LDARNetModel",
        "AutoModelForMaskedLM": "LDARNetForMaskedLM",
        "AutoModelForSequenceClassification": "LDARNetForSequenceClassification",
        "AutoModelForTokenClassification": "LDARNetForTokenClassification",
    },
    config_from_torch=config_from_torch,
    config_to_torch=config_to_torch,
    name_table=name_table,
)
