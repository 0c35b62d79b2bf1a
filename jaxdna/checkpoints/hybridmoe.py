"""HybridMoE as a Hugging Face folder: its config, and DeepSeek-V3's names for our variables."""

import fnmatch
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from flax import traverse_util
from jaxtyping import PyTree

from jaxdna import presets
from jaxdna.checkpoints.hugging_face import read_json_object, stored_tensors
from jaxdna.checkpoints.name_table import Entry, NameTable, transposed
from jaxdna.checkpoints.variables import abstract_variables
from jaxdna.data.tokenizer import HYBRIDMOE_TOKENIZER
from jaxdna.errors import UserError
from jaxdna.models.hybridmoe import SPARSE, HybridMoEConfig

_REQUIRED_SETTINGS = {
    "num_hidden_layers": "layers",
    "first_k_dense_replace": "first_dense",
    "last_k_dense_replace": "last_dense",
    "hidden_size": "width",
    "intermediate_size": "dense_width",
    "num_attention_heads": "attention.heads",
    "q_lora_rank": "attention.query_rank",
    "kv_lora_rank": "attention.key_value_rank",
    "qk_nope_head_dim": "attention.plain_width",
    "qk_rope_head_dim": "attention.rotary_width",
    "v_head_dim": "attention.value_width",
    "rope_theta": "attention.rotary_base",
    "moe_intermediate_size": "experts.hidden_width",
    "n_routed_experts": "experts.routed",
    "n_shared_experts": "experts.shared",
    "num_experts_per_tok": "experts.per_token",
    "n_group": "experts.groups",
    "topk_group": "experts.kept_groups",
}
_SETTINGS = _REQUIRED_SETTINGS | {
    "max_position_embeddings": "context",
    "rms_norm_eps": "norm_epsilon",
    "initializer_range": "initial_std",
    "rope_interleave": "attention.interleaved",
    "norm_topk_prob": "experts.normalise",
    "routed_scaling_factor": "experts.scale",
}
_FIXED_SETTINGS = {
    "vocab_size": HYBRIDMOE_TOKENIZER.vocabulary_size,
    "pad_token_id": HYBRIDMOE_TOKENIZER.pad_id,
    "hidden_act": "silu",
    "scoring_func": "sigmoid",
    "rope_type": "default",
    "attention_bias": False,
    "tie_word_embeddings": False,
    "is_causal": False,
}
_NORMS = {
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "feed_forward_norm",
    "self_attn.q_a_layernorm": "attention/query_norm",
    "self_attn.kv_a_layernorm": "attention/key_value_norm",
}
_ATTENTION = {
    "q_a_proj": "query_down",
    "q_b_proj": "query_up",
    "kv_a_proj_with_mqa": "key_value_down",
    "kv_b_proj": "key_value_up",
    "o_proj": "output",
}


def read_checkpoint(folder: Path, ignore_tensors: Sequence[str] = ()) -> tuple[HybridMoEConfig, PyTree]:
    """A tensor that the model has no place for is refused, unless it matches one of `ignore_tensors`."""
    config = config_from_torch(read_json_object(folder / "config.json"), str(folder / "config.json"))
    tensors = stored_tensors(folder)
    table = name_table(config, stacked_experts=any(name.endswith(".experts.down_proj") for name in tensors))
    known = {name for entry in table.entries for name in entry.names}
    patterns = [ignore_tensors] if isinstance(ignore_tensors, str) else ignore_tensors
    ignored = {name for pattern in patterns for name in fnmatch.filter(tensors, pattern)} - known
    tensors = {name: tensor for name, tensor in tensors.items() if name not in ignored}
    # Where tensors are missing too, the config is at fault, and the table says so.
    if known < tensors.keys():
        unknown = sorted(tensors.keys() - known)
        more = f" and {len(unknown) - 5} more" if len(unknown) > 5 else ""
        raise UserError(
            f"{folder} holds tensors that HybridMoE has no place for: {', '.join(unknown[:5])}{more}. If the "
            f"model does not need them, jaxdna.load(folder, ignore_tensors=[{unknown[0]!r}, ...]) leaves "
            "them out (wildcards work), and .save(new_folder) writes a copy that every command reads"
        )
    return config, table.from_torch(tensors, abstract_variables(config), str(folder))


def config_from_torch(theirs: Mapping[str, Any], where: str) -> HybridMoEConfig:
    described = theirs.get("architectures") or theirs.get("model_type")
    if described and not re.search("hybrid.?moe", str(described), re.IGNORECASE):
        raise UserError(f"{where} describes {described}; the only Hugging Face model read here is HybridMoE")
    settings = dict(theirs)
    # transformers 5 moved the rotary settings into a table, which was `rope_scaling` before.
    for key in ("rope_scaling", "rope_parameters"):
        if isinstance(rotary := theirs.get(key), Mapping):
            settings |= {"rope_type": rotary.get("type", "default"), **rotary}
    if missing := [key for key in _REQUIRED_SETTINGS if key not in settings]:
        raise UserError(f"{where} has no {', '.join(missing)}; a HybridMoE config needs them")
    for key, value in _FIXED_SETTINGS.items():
        if settings.get(key) not in (None, value):
            raise UserError(f"{where}: {key} is {settings[key]!r}, and only {value!r} is supported")
    ours = {name: settings[key] for key, name in _SETTINGS.items() if key in settings}
    try:
        return presets.validate(HybridMoEConfig, traverse_util.unflatten_dict(ours, sep="."), where)
    except UserError as error:
        their_key = {name: key for key, name in _SETTINGS.items()}
        problems = str(error).removeprefix(where)
        renamed = re.sub(r"[\w.]+(?=:)", lambda key: their_key.get(key[0], key[0]), problems)
        raise UserError(where + renamed) from None


def name_table(config: HybridMoEConfig, stacked_experts: bool = False) -> NameTable:
    """transformers 4 stores each expert's matrices apart, and transformers 5 stacks them."""
    entries = [
        Entry("model.embed_tokens.weight", "params/embedding/embedding"),
        Entry("model.norm.weight", "params/final_norm/scale"),
        Entry("lm_head.weight", "params/head/kernel", transposed),
    ]
    for stack, numbers in config.stacks.items():
        for position, number in enumerate(numbers):
            theirs, ours, index = f"model.layers.{number}", f"params/{stack}", (position,)
            entries += _attention_and_norms(theirs, ours, index)
            if stack == SPARSE:
                entries += _experts(config, f"{theirs}.mlp", f"{ours}/experts", index, stacked_experts)
            else:
                entries += _feed_forward(f"{theirs}.mlp", f"{ours}/feed_forward", index)
    return NameTable(entries, ours_only=["balancing/counts"])


def _attention_and_norms(theirs: str, ours: str, index: tuple[int]) -> Iterator[Entry]:
    for their_name, our_name in _NORMS.items():
        yield Entry(f"{theirs}.{their_name}.weight", f"{ours}/{our_name}/scale", index=index)
    for their_name, our_name in _ATTENTION.items():
        kernel = f"{ours}/attention/{our_name}/kernel"
        yield Entry(f"{theirs}.self_attn.{their_name}.weight", kernel, transposed, index)


def _feed_forward(theirs: str, ours: str, index: tuple[int]) -> Iterator[Entry]:
    for name in ("gate", "up", "down"):
        yield Entry(f"{theirs}.{name}_proj.weight", f"{ours}/{name}/kernel", transposed, index)


def _experts(
    config: HybridMoEConfig, theirs: str, ours: str, index: tuple[int], stacked: bool
) -> Iterator[Entry]:
    yield Entry(f"{theirs}.gate.weight", f"{ours}/router/kernel", transposed, index)
    yield Entry(f"{theirs}.gate.e_score_correction_bias", f"router/{SPARSE}/experts/bias", index=index)
    if config.experts.shared:
        yield from _feed_forward(f"{theirs}.shared_experts", f"{ours}/shared", index)
    if stacked:
        yield Entry(f"{theirs}.experts.gate_up_proj", f"{ours}/gate_up", transposed, index)
        yield Entry(f"{theirs}.experts.down_proj", f"{ours}/down", transposed, index)
        return
    hidden = config.experts.hidden_width
    for expert in range(config.experts.routed):
        prefix = f"{theirs}.experts.{expert}"
        for name, columns in (("gate", slice(hidden)), ("up", slice(hidden, None))):
            part = (*index, expert, slice(None), columns)
            yield Entry(f"{prefix}.{name}_proj.weight", f"{ours}/gate_up", transposed, part)
        yield Entry(f"{prefix}.down_proj.weight", f"{ours}/down", transposed, (*index, expert))
