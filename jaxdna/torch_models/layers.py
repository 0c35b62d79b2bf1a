"""The small layers that the models share.

Throughout, `valid` marks the bases of a batch whose padding is on the right, and is None if it has none.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def without_autocast(x: Tensor) -> torch.autocast:
    return torch.autocast(x.device.type, enabled=False)


def zero_padding(x: Tensor, valid: Tensor | None) -> Tensor:
    return x if valid is None else torch.where(valid[..., None], x, 0)


def take(x: Tensor, positions: Tensor) -> Tensor:
    """`x[row, positions[row]]` for each row of a (batch, length, ...) tensor."""
    return x[torch.arange(len(x), device=x.device)[:, None], positions]


def marked_first(marks: Tensor) -> Tensor:
    """Each row's marked positions in order, followed by the others."""
    return torch.argsort((~marks).to(torch.uint8), dim=1, stable=True)


class Linear(nn.Linear):
    """A projection without bias."""

    def __init__(self, inputs: int, outputs: int, std: float = 0.02) -> None:
        self.std = std
        super().__init__(inputs, outputs, bias=False)

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.std)


class Float32Linear(Linear):
    """For routers and heads, whose results bfloat16 would blur."""

    def forward(self, x: Tensor) -> Tensor:
        with without_autocast(x):
            return F.linear(x.float(), self.weight.float())


class Embedding(nn.Embedding):
    def __init__(self, vocabulary: int, width: int, std: float = 0.02, pad_id: int | None = None) -> None:
        self.std = std
        super().__init__(vocabulary, width, padding_idx=pad_id)

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.std)


class RMSNorm(nn.RMSNorm):
    """Computes in float32, and returns the type of its weight."""

    def forward(self, x: Tensor) -> Tensor:
        normalised = F.rms_norm(x.float(), self.normalized_shape, self.weight.float(), self.eps)
        return normalised.to(self.weight.dtype)


class GatedFeedForward(nn.Module):
    """SwiGLU, or GEGLU with `gelu`."""

    def __init__(
        self, width: int, hidden_width: int, std: float = 0.02, output_std: float = 0.02, gelu: bool = False
    ) -> None:
        super().__init__()
        self.gate_proj = Linear(width, hidden_width, std)
        self.up_proj = Linear(width, hidden_width, std)
        self.down_proj = Linear(hidden_width, width, output_std)
        self.activation = nn.GELU() if gelu else nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(self.activation(self.gate_proj(x)) * self.up_proj(x))


def run_layers(layers: nn.ModuleList, x: Tensor, *context: object, keep: bool) -> tuple[Tensor, list[Tensor]]:
    """The last layer's output, and with `keep` every layer's."""
    outputs = []
    for layer in layers:
        x = layer(x, *context)
        if keep:
            outputs.append(x)
    return x, outputs
