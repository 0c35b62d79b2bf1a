"""HybridMoE as a Hugging Face folder: its config, and DeepSeek-V3's names for our variables."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from jaxdna.checkpoints.conversion import (
    Conversion,
    check_fixed_settings,
    settings_from_torch,
    settings_to_torch,
)
from jaxdna.checkpoints.name_table import Entry, NameTable, feed_forward, transposed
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
    "jaxdna_balancing": "balancing",
}
_FIXED_SETTINGS = {
    "vocab_size": HYBRIDMOE_TOKENIZER.vocabulary_size,
    "pad_token_id": HYBRIDMOE_TOKENIZER.pad_id,
    "hidden_act": "silu",
    "attention_bias": False,
    "tie_word_embeddings": False,
    "is_causal": False,
}
_IMPLIED_SETTINGS = {"scoring_func": "sigmoid", "rope_type": "default"}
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


def config_from_torch(theirs: Mapping[str, Any], where: str) -> HybridMoEConfig:
    settings = dict(theirs)
    # transformers 5 moved the rotary settings into a table, which was `rope_scaling` before.
    for key in ("rope_scaling", "rope_parameters"):
        if isinstance(rotary := theirs.get(key), Mapping):
            settings |= {"rope_type": rotary.get("type", "default"), **rotary}
    if missing := [key for key in _REQUIRED_SETTINGS if key not in settings]:
        raise UserError(f"{where} has no {', '.join(missing)}; a HybridMoE config needs them")
    check_fixed_settings(settings, _FIXED_SETTINGS | _IMPLIED_SETTINGS, f"{where}: ")
    return settings_from_torch(HybridMoEConfig, _SETTINGS, settings, where)


def config_to_torch(config: HybridMoEConfig) -> dict[str, Any]:
    return (
        settings_to_torch(config, _SETTINGS)
        | _FIXED_SETTINGS
        | {"num_key_value_heads": config.attention.heads}
    )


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
                entries += feed_forward(f"{theirs}.mlp", f"{ours}/feed_forward", index)
    return NameTable(entries, ours_only=["balancing/counts"])


def _table_for_names(config: HybridMoEConfig, names: Collection[str]) -> NameTable:
    return name_table(config, stacked_experts=any(name.endswith(".experts.down_proj") for name in names))


def _attention_and_norms(theirs: str, ours: str, index: tuple[int]) -> Iterator[Entry]:
    for their_name, our_name in _NORMS.items():
        yield Entry(f"{theirs}.{their_name}.weight", f"{ours}/{our_name}/scale", index=index)
    for their_name, our_name in _ATTENTION.items():
        kernel = f"{ours}/attention/{our_name}/kernel"
        yield Entry(f"{theirs}.self_attn.{their_name}.weight", kernel, transposed, index)


def _experts(
    config: HybridMoEConfig, theirs: str, ours: str, index: tuple[int], stacked: bool
) -> Iterator[Entry]:
    yield Entry(f"{theirs}.gate.weight", f"{ours}/router/kernel", transposed, index)
    yield Entry(f"{theirs}.gate.e_score_correction_bias", f"router/{SPARSE}/experts/bias", index=index)
    if config.experts.shared:
        yield from feed_forward(f"{theirs}.shared_experts", f"{ours}/shared", index)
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


CONVERSION = Conversion(
    title="HybridMoE",
    model_type="hybridmoe",
    classes={
        "AutoConfig": "HybridMoEConfig",
        "AutoModel": "HybridMoEModel",
        "AutoModelForMaskedLM": "HybridMoeForMaskLM",
        "AutoModelForSequenceClassification": "HybridMoEForSequenceClassification",
        "AutoModelForTokenClassification": "HybridMoEForTokenClassification",
    },
    config_from_torch=config_from_torch,
    config_to_torch=config_to_torch,
    name_table=name_table,
    table_for_names=_table_for_names,
)
