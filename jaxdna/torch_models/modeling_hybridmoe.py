"""HybridMoE: a bidirectional encoder with latent attention, and experts between dense layers."""

import functools

import torch
from torch import Tensor, nn
from transformers import PretrainedConfig
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import Rotary, attend
from .experts import MixtureOfExperts
from .heads import Bare, BaseClassifier, Classifier, DnaModel, Encoding, MaskedLM
from .layers import Embedding, GatedFeedForward, Linear, RMSNorm, run_layers

# DeepSeek-V3's two latent norms ignore the epsilon of its config.
LATENT_EPSILON = 1e-6


class HybridMoEConfig(PretrainedConfig):
    """DeepSeek-V3's settings, with `last_k_dense_replace`. `config.json` gives every one of them."""

    model_type = "hybridmoe"
    has_no_defaults_at_init = True


class LatentAttention(nn.Module):
    """Queries, keys and values pass through narrow latents, and all heads share one rotary key."""

    def __init__(self, config: HybridMoEConfig) -> None:
        super().__init__()
        self.heads, self.interleaved = config.num_attention_heads, config.rope_interleave
        self.plain_width, self.rank = config.qk_nope_head_dim, config.kv_lora_rank
        linear = functools.partial(Linear, std=config.initializer_range)
        self.q_a_proj = linear(config.hidden_size, config.q_lora_rank)
        self.q_a_layernorm = RMSNorm(config.q_lora_rank, LATENT_EPSILON)
        self.q_b_proj = linear(config.q_lora_rank, self.heads * (self.plain_width + config.qk_rope_head_dim))
        self.kv_a_proj_with_mqa = linear(config.hidden_size, self.rank + config.qk_rope_head_dim)
        self.kv_a_layernorm = RMSNorm(self.rank, LATENT_EPSILON)
        self.kv_b_proj = linear(self.rank, self.heads * (self.plain_width + config.v_head_dim))
        self.o_proj = linear(self.heads * config.v_head_dim, config.hidden_size)

    def forward(self, x: Tensor, valid: Tensor | None, rotary: Rotary) -> Tensor:
        latent, rotary_key = self.kv_a_proj_with_mqa(x).tensor_split([self.rank], -1)
        plain_query, rotary_query = self._split_heads(self.q_b_proj(self.q_a_layernorm(self.q_a_proj(x))))
        plain_key, value = self._split_heads(self.kv_b_proj(self.kv_a_layernorm(latent)))
        shared_key = rotary.turn(rotary_key[:, :, None], self.interleaved).expand_as(rotary_query)
        query = torch.cat([plain_query, rotary.turn(rotary_query, self.interleaved)], -1)
        return self.o_proj(attend(query, torch.cat([plain_key, shared_key], -1), value, valid).flatten(2))

    def _split_heads(self, x: Tensor) -> tuple[Tensor, ...]:
        """Each head's plain channels, and its others."""
        return x.unflatten(-1, (self.heads, -1)).tensor_split([self.plain_width], -1)


class HybridMoELayer(GradientCheckpointingLayer):
    def __init__(self, config: HybridMoEConfig, sparse: bool) -> None:
        super().__init__()
        width, std = config.hidden_size, config.initializer_range
        self.sparse = sparse
        self.input_layernorm = RMSNorm(width, config.rms_norm_eps)
        self.self_attn = LatentAttention(config)
        self.post_attention_layernorm = RMSNorm(width, config.rms_norm_eps)
        self.mlp = (
            MixtureOfExperts(config)
            if sparse
            else GatedFeedForward(width, config.intermediate_size, std, std)
        )

    def forward(self, x: Tensor, valid: Tensor | None, rotary: Rotary) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), valid, rotary)
        normalised = self.post_attention_layernorm(x)
        return x + (self.mlp(normalised, valid) if self.sparse else self.mlp(normalised))


class Encoder(nn.Module):
    def __init__(self, config: HybridMoEConfig) -> None:
        super().__init__()
        width, count = config.hidden_size, config.num_hidden_layers
        sparse = range(config.first_k_dense_replace, count - config.last_k_dense_replace)
        self.rotary = config.qk_rope_head_dim, config.rope_theta
        self.embed_tokens = Embedding(config.vocab_size, width, config.initializer_range, config.pad_token_id)
        self.layers = nn.ModuleList(HybridMoELayer(config, number in sparse) for number in range(count))
        self.norm = RMSNorm(width, config.rms_norm_eps)

    def forward(self, ids: Tensor, valid: Tensor | None, keep_states: bool) -> Encoding:
        embedded = self.embed_tokens(ids).float()
        x, outputs = run_layers(self.layers, embedded, valid, Rotary.of(ids, *self.rotary), keep=keep_states)
        return Encoding(self.norm(x), [embedded, *outputs] if keep_states else [])


class HybridMoE(DnaModel):
    config_class = HybridMoEConfig
    base_model_prefix = "model"
    _no_split_modules = ["HybridMoELayer"]  # noqa: RUF012

    def __init__(self, config: HybridMoEConfig) -> None:
        super().__init__(config)
        self.model = Encoder(config)

    def post_init(self) -> None:
        super().post_init()
        # As a class attribute, transformers 4.57 would refuse the name of a buffer.
        self._keep_in_fp32_modules_strict = {"e_score_correction_bias"}

    def encode(self, ids: Tensor, valid: Tensor | None, keep_states: bool) -> Encoding:
        return self.model(ids, valid, keep_states)


class HybridMoEModel(Bare, HybridMoE):
    pass


class HybridMoeForMaskLM(MaskedLM, HybridMoE):
    """Spelled as on the authors' model card."""


class HybridMoEForSequenceClassification(Classifier, HybridMoE):
    pass


class HybridMoEForTokenClassification(BaseClassifier, HybridMoE):
    pass
