"""TrinityDNA: Groove Fusion, sliding multi-window attention and a gated reverse complement."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PretrainedConfig
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import Rotary, SelfAttention
from .heads import Bare, BaseClassifier, Classifier, DnaModel, Encoding, MaskedLM
from .layers import Embedding, GatedFeedForward, Linear, run_layers, take, zero_padding

GROOVE_SIZES = (3, 5, 7)
GATES = {"identity": nn.Identity, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}


class TrinityConfig(PretrainedConfig):
    """`groove_fusion`, `multi_window` and `reverse_complement` switch the three ideas on or off."""

    model_type = "trinitydna"
    has_no_defaults_at_init = True


class TokenConvolution(nn.Module):
    """A centred convolution of the embeddings. Applying the taps to their table first is far cheaper."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(width, width, size))
        self.bias = nn.Parameter(torch.empty(width))

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.weight[0].numel() ** -0.5)
        nn.init.zeros_(self.bias)

    def forward(self, one_hot: Tensor, table: Tensor) -> Tensor:
        size = self.weight.shape[-1]
        neighbours = F.pad(one_hot, (0, 0, size // 2, size // 2)).unfold(1, size, 1).flatten(2)
        return F.linear(neighbours, torch.einsum("vi,oit->ovt", table, self.weight).flatten(1), self.bias)


class StrandGate(Linear):
    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.weight.copy_(nn.init.orthogonal_(torch.empty_like(self.weight, dtype=torch.float32)))


class TrinityLayer(GradientCheckpointingLayer):
    def __init__(self, config: TrinityConfig) -> None:
        super().__init__()
        width, std = config.hidden_size, 0.02 / (2 * config.num_hidden_layers) ** 0.5
        windows = config.attention_radii if config.multi_window else [None]
        radii = [radius for radius in windows for _ in range(config.num_attention_heads // len(windows))]
        self.input_layernorm = nn.LayerNorm(width)
        self.self_attn = SelfAttention(width, radii, 0.02, std)
        self.post_attention_layernorm = nn.LayerNorm(width)
        self.mlp = GatedFeedForward(width, config.intermediate_size, output_std=std, gelu=True)

    def forward(self, x: Tensor, valid: Tensor | None, rotary: Rotary) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), valid, rotary)
        return x + self.mlp(self.post_attention_layernorm(x))


class Encoder(nn.Module):
    """`hidden` merges both strands; the layers' states are those of the strand as given."""

    def __init__(self, config: TrinityConfig) -> None:
        super().__init__()
        width, sizes = config.hidden_size, GROOVE_SIZES if config.groove_fusion else ()
        self.rotary = width // config.num_attention_heads, config.rope_theta
        self.complement = config.complement_token_ids
        self.embed_tokens = Embedding(config.vocab_size, width, std=1.0)
        self.groove_fusion = nn.ModuleDict({f"conv_{size}": TokenConvolution(width, size) for size in sizes})
        self.layers = nn.ModuleList(TrinityLayer(config) for _ in range(config.num_hidden_layers))
        self.norm = nn.LayerNorm(width)
        self.strand_gate = StrandGate(width, width) if config.reverse_complement else None
        self.gate_function = GATES[config.gate]()

    def forward(self, ids: Tensor, valid: Tensor | None, keep_states: bool) -> Encoding:
        if self.strand_gate is None:
            return self._encode_strands(ids, valid, keep_states)
        batch, length = ids.shape
        lengths = length if valid is None else valid.sum(1, keepdim=True)
        # Reverses the bases and the padding each within itself, so it is its own inverse.
        mirror = (lengths - 1 - torch.arange(length, device=ids.device).expand_as(ids)) % length
        strands = torch.cat([ids, ids.new_tensor(self.complement)[take(ids, mirror)]])
        hidden, states, _ = self._encode_strands(
            strands, None if valid is None else valid.repeat(2, 1), keep_states
        )
        other = self.gate_function(self.strand_gate(take(hidden[batch:], mirror.to(hidden.device))))
        return Encoding(hidden[:batch] + other, [state[:batch] for state in states])

    def _encode_strands(self, ids: Tensor, valid: Tensor | None, keep_states: bool) -> Encoding:
        embedded = self._embed(ids, valid)
        x, outputs = run_layers(self.layers, embedded, valid, Rotary.of(ids, *self.rotary), keep=keep_states)
        return Encoding(self.norm(x), [embedded, *outputs] if keep_states else [])

    def _embed(self, ids: Tensor, valid: Tensor | None) -> Tensor:
        if not self.groove_fusion:
            return self.embed_tokens(ids)
        tokens = torch.arange(self.embed_tokens.num_embeddings, device=ids.device)
        table = self.embed_tokens(tokens)
        one_hot = zero_padding((ids[..., None] == tokens).to(table.dtype), valid)
        first, *others = (F.gelu(convolve(one_hot, table)) for convolve in self.groove_fusion.values())
        return sum(others, first)


class Trinity(DnaModel):
    config_class = TrinityConfig
    base_model_prefix = "model"
    _no_split_modules = ["TrinityLayer"]  # noqa: RUF012

    def __init__(self, config: TrinityConfig) -> None:
        super().__init__(config)
        self.model = Encoder(config)

    def encode(self, ids: Tensor, valid: Tensor | None, keep_states: bool) -> Encoding:
        return self.model(ids, valid, keep_states)


class TrinityModel(Bare, Trinity):
    pass


class TrinityForMaskedLM(MaskedLM, Trinity):
    pass


class TrinityForSequenceClassification(Classifier, Trinity):
    pass


class TrinityForTokenClassification(BaseClassifier, Trinity):
    pass
