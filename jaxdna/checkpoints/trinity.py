"""TrinityDNA in PyTorch. Its authors publish no checkpoint, so the names follow transformers' habits."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxdna.checkpoints.conversion import (
    Conversion,
    check_fixed_settings,
    settings_from_torch,
    settings_to_torch,
)
from jaxdna.checkpoints.name_table import Entry, NameTable, feed_forward, self_attention, transposed
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.errors import UserError
from jaxdna.models.trinity import GROOVE_SIZES, TrinityConfig

_SETTINGS = {
    "max_position_embeddings": "context",
    "num_hidden_layers": "layers",
    "hidden_size": "width",
    "num_attention_heads": "heads",
    "intermediate_size": "feed_forward_width",
    "rope_theta": "rotary_base",
} | {key: key for key in ("attention_radii", "gate", "groove_fusion", "multi_window", "reverse_complement")}
_FIXED_SETTINGS = {
    "vocab_size": BASE_TOKENIZER.vocabulary_size,
    "pad_token_id": BASE_TOKENIZER.pad_id,
    "complement_token_ids": list(BASE_TOKENIZER.complement),
}


def config_from_torch(theirs: Mapping[str, Any], where: str) -> TrinityConfig:
    if missing := [key for key in _SETTINGS if key not in theirs]:
        raise UserError(f"{where} has no {', '.join(missing)}; a TrinityDNA config needs them")
    check_fixed_settings(theirs, _FIXED_SETTINGS, f"{where}: ")
    return settings_from_torch(TrinityConfig, _SETTINGS, theirs, where)


def config_to_torch(config: TrinityConfig) -> dict[str, Any]:
    return settings_to_torch(config, _SETTINGS) | _FIXED_SETTINGS


def name_table(config: TrinityConfig) -> NameTable:
    entries = [Entry("model.embed_tokens.weight", "params/encoder/embedding/embedding")]
    for size in GROOVE_SIZES if config.groove_fusion else ():
        theirs, ours = f"model.groove_fusion.conv_{size}", f"params/encoder/groove_fusion/conv_{size}"
        entries += [
            Entry(f"{theirs}.weight", f"{ours}/kernel", np.transpose),
            Entry(f"{theirs}.bias", f"{ours}/bias"),
        ]
    for number in range(config.layers):
        entries += _layer(f"model.layers.{number}", "params/encoder/blocks", (number,))
    entries += _layer_norm("model.norm", "params/encoder/final_norm")
    if config.reverse_complement:
        entries.append(Entry("model.strand_gate.weight", "params/strand_gate", transposed))
    return NameTable([*entries, Entry("lm_head.weight", "params/head/kernel", transposed)])


def _layer(theirs: str, ours: str, index: tuple[int]) -> Iterator[Entry]:
    yield from _layer_norm(f"{theirs}.input_layernorm", f"{ours}/attention_norm", index)
    yield from self_attention(f"{theirs}.self_attn", f"{ours}/attention", index)
    yield from _layer_norm(f"{theirs}.post_attention_layernorm", f"{ours}/feed_forward_norm", index)
    yield from feed_forward(f"{theirs}.mlp", f"{ours}/feed_forward", index)


def _layer_norm(theirs: str, ours: str, index: tuple[int, ...] = ()) -> Iterator[Entry]:
    yield Entry(f"{theirs}.weight", f"{ours}/scale", index=index)
    yield Entry(f"{theirs}.bias", f"{ours}/bias", index=index)


CONVERSION = Conversion(
    title="TrinityDNA",
    model_type="trinitydna",
    classes={
        "AutoConfig": "TrinityConfig",
        "AutoModel": "TrinityModel",
        "AutoModelForMaskedLM": "TrinityForMaskedLM",
        "AutoModelForSequenceClassification": "TrinityForSequenceClassification",
        "AutoModelForTokenClassification": "TrinityForTokenClassification",
    },
    config_from_torch=config_from_torch,
    config_to_torch=config_to_torch,
    name_table=name_table,
)
