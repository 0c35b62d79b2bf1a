"""LDARNet: a hierarchical masked model that learns where its tokens begin (arXiv 2606.04552)."""

import re
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PretrainedConfig
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import Rotary, SelfAttention
from .heads import Bare, BaseClassifier, Classifier, DnaModel, Encoding, MaskedLM
from .layers import Embedding, Float32Linear, Linear, RMSNorm, marked_first, run_layers, take, zero_padding
from .mamba import BiMamba
from .scan import linear_scan

EPSILON = 1e-5
RATIO_LOSS_WEIGHT = 0.03
WEIGHT_LIMITS = (1e-4, 1 - 1e-4)


class LDARNetConfig(PretrainedConfig):
    """The authors' settings, with `compression` and `boundaries` (`learned`, or `fixed` for a grid)."""

    model_type = "ldarnet"
    has_no_defaults_at_init = True


class FusedSwiGLU(nn.Module):
    def __init__(self, width: int, hidden_width: int, std: float, output_std: float) -> None:
        super().__init__()
        hidden_width += -hidden_width % 128
        self.fc1 = Linear(width, 2 * hidden_width, std)
        self.fc2 = Linear(hidden_width, width, output_std)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.fc1(x).chunk(2, -1)
        return self.fc2(value * F.silu(gate))


class LDARNetLayer(GradientCheckpointingLayer):
    """`m` is BiMamba-2 and `t` attention. A capital adds a SwiGLU."""

    def __init__(self, config: LDARNetConfig, depth: int, letter: str, output_std: float) -> None:
        super().__init__()
        width, mamba = config.d_model[depth], config.ssm_cfg
        self.letter, stds = letter, (config.initializer_range, output_std)
        self.norm1 = RMSNorm(width, EPSILON)
        self.mixer: nn.Module
        if letter in "mM":
            sizes = mamba["d_state"], mamba["d_conv"], mamba["expand"], mamba.get("headdim", 64)
            self.mixer = BiMamba(width, *sizes, *stds)
        else:
            heads, radius = (config.attn_cfg[key][depth] for key in ("num_heads", "window_size"))
            self.mixer = SelfAttention(width, [None if radius == -1 else radius] * heads, *stds)
        if letter.isupper():
            self.norm2 = RMSNorm(width, EPSILON)
            self.mlp = FusedSwiGLU(width, config.d_intermediate[depth], *stds)

    def forward(self, x: Tensor, valid: Tensor | None, rotary: Rotary) -> Tensor:
        context = (valid,) if self.letter in "mM" else (valid, rotary)
        x = x + self.mixer(self.norm1(x), *context)
        return x + self.mlp(self.norm2(x)) if self.letter.isupper() else x


class Stack(nn.Module):
    def __init__(self, config: LDARNetConfig, depth: int, letters: str, output_std: float) -> None:
        super().__init__()
        self.rotary_width = config.attn_cfg["rotary_emb_dim"][depth]
        self.layers = nn.ModuleList(LDARNetLayer(config, depth, letter, output_std) for letter in letters)
        self.rmsnorm = RMSNorm(config.d_model[depth], EPSILON)

    def forward(self, x: Tensor, valid: Tensor | None, keep_states: bool) -> Encoding:
        rotary = Rotary.of(x, self.rotary_width)
        x, outputs = run_layers(self.layers, x.float(), valid, rotary, keep=keep_states)
        return Encoding(self.rmsnorm(x), outputs)


class RouterProjection(Float32Linear):
    def reset_parameters(self) -> None:
        nn.init.eye_(self.weight)


class BoundaryRouter(nn.Module):
    """The probability that a chunk begins: how unlike its predecessor a position is."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.q_proj_layer, self.k_proj_layer = (RouterProjection(width, width) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        query, key = (F.normalize(project(x), dim=-1) for project in (self.q_proj_layer, self.k_proj_layer))
        similarity = (query[:, :-1] * key[:, 1:] + query[:, 1:] * key[:, :-1]).sum(-1) / 2
        return F.pad(((1 - similarity) / 2).clamp(0, 1), (1, 0), value=1)


class Skip(nn.Linear):
    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.zeros_(self.weight)


class Stage(nn.Module):
    """The innermost stack, or an encoder and a decoder around the next stage."""

    def __init__(self, config: LDARNetConfig, layout: list[Any], depth: int = 0, outside: str = "") -> None:
        """`outside` has a letter for each layer of the stages around this one."""
        super().__init__()
        width = config.d_model[depth]
        self.compression, self.innermost = config.compression, len(layout) == 1
        extra = width - config.d_model[max(depth - 1, 0)]
        self.pad_dimension = nn.Parameter(torch.empty(extra)) if extra else None
        stacks = [re.sub(r"(\D)(\d+)", lambda run: run[1] * int(run[2]), stack) for stack in layout[::2]]
        letters = outside + "".join(stacks)
        output_std = config.initializer_range / sum(1 + letter.isupper() for letter in letters) ** 0.5
        self.main_network: nn.Module
        if self.innermost:
            self.main_network = Stack(config, depth, stacks[0], output_std)
            return
        self.encoder = Stack(config, depth, stacks[0], output_std)
        self.routing_module = BoundaryRouter(width) if config.boundaries == "learned" else None
        self.main_network = Stage(config, layout[1], depth + 1, letters)
        self.residual_proj = Skip(width, width)
        self.decoder = Stack(config, depth, stacks[1], output_std)

    def reset_parameters(self) -> None:
        if self.pad_dimension is not None:
            nn.init.zeros_(self.pad_dimension)

    def forward(self, x: Tensor, valid: Tensor | None, keep_states: bool) -> Encoding:
        outer_width = x.shape[-1]
        if self.pad_dimension is not None:
            x = torch.cat([x, self.pad_dimension.to(x.dtype).expand(*x.shape[:2], -1)], -1)
        if self.innermost:
            hidden, states, _ = self.main_network(x, valid, keep_states)
            return Encoding(hidden[..., :outer_width], states)
        encoded, encoder_states, _ = self.encoder(x, valid, keep_states)
        inner = self._through_chunks(encoded, valid, keep_states)
        hidden, decoder_states, _ = self.decoder(
            inner.hidden + self.residual_proj(encoded), valid, keep_states
        )
        states = [*encoder_states, *inner.states, *decoder_states]
        return Encoding(hidden[..., :outer_width], states, inner.auxiliary_loss)

    def _through_chunks(self, encoded: Tensor, valid: Tensor | None, keep_states: bool) -> Encoding:
        """The next stage's output on the chunks, smoothed and spread back over the positions."""
        valid = torch.ones_like(encoded[..., 0], dtype=torch.bool) if valid is None else valid
        if self.routing_module is None:
            starts = torch.arange(valid.shape[1], device=valid.device) % int(self.compression) == 0
        else:
            probability = self.routing_module(encoded)
            starts = probability > 0.5
        starts = starts & valid
        chunks = (starts.cumsum(1) - 1).clamp(min=0)
        firsts = marked_first(starts)[:, : int(chunks.max()) + 1]
        filled = take(starts, firsts)
        hidden, states, loss = self.main_network(take(encoded, firsts), filled, keep_states)
        states = [take(state, chunks) for state in states]
        if self.routing_module is None:
            return Encoding(take(hidden.float(), chunks), states)

        weights = take(probability, firsts).clamp(*WEIGHT_LIMITS)
        log_kept, added = (-weights).log1p(), zero_padding(weights[..., None] * hidden, filled)
        smoothed = (linear_scan(log_kept, added) + linear_scan(log_kept.flip(1), added.flip(1)).flip(1)) / 2
        confidence = torch.where(starts, probability, 1 - probability)
        straight_through = 1 + (confidence - confidence.detach())
        loss = loss + RATIO_LOSS_WEIGHT * self._ratio_loss(starts, probability, valid)
        return Encoding(take(smoothed, chunks) * straight_through[..., None], states, loss)

    def _ratio_loss(self, starts: Tensor, probability: Tensor, valid: Tensor) -> Tensor:
        """1 when one position in `compression` is a boundary. Only the probability has a gradient."""
        ratio, positions = self.compression, valid.sum().clamp(min=1)
        density, mean = starts.sum() / positions, (probability * valid).sum() / positions
        return ratio / (ratio - 1) * ((ratio - 1) * density * mean + (1 - density) * (1 - mean))


class LDARNet(DnaModel):
    config_class = LDARNetConfig
    base_model_prefix = "backbone"
    _no_split_modules = ["Stage"]  # noqa: RUF012

    def __init__(self, config: LDARNetConfig) -> None:
        super().__init__(config)
        self.embeddings = Embedding(config.vocab_size, config.d_model[0], config.embedding_std)
        self.backbone = Stage(config, config.arch_layout)

    def encode(self, ids: Tensor, valid: Tensor | None, keep_states: bool) -> Encoding:
        embedded = self.embeddings(ids)
        hidden, states, ratio_loss = self.backbone(embedded, valid, keep_states)
        return Encoding(hidden, [embedded, *states] if keep_states else [], ratio_loss)


class LDARNetModel(Bare, LDARNet):
    pass


class LDARNetForMaskedLM(MaskedLM, LDARNet):
    """The loss includes the weighted ratio loss."""


class LDARNetForSequenceClassification(Classifier, LDARNet):
    pass


class LDARNetForTokenClassification(BaseClassifier, LDARNet):
    pass
