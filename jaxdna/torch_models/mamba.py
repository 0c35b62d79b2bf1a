"""BiMamba-2: two directions of Mamba-2 that share their projections."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import Linear, RMSNorm, zero_padding
from .scan import ssd


class Direction(nn.Module):
    """Mamba-2 between its two projections. It holds them only to give them the authors' names."""

    def __init__(self, in_proj: Linear, out_proj: Linear, heads: int, state_size: int, taps: int) -> None:
        super().__init__()
        self.in_proj, self.out_proj = in_proj, out_proj
        self.sizes = [out_proj.in_features, state_size, state_size]
        channels = sum(self.sizes)
        self.conv1d = nn.Conv1d(channels, channels, taps, groups=channels, padding=taps - 1)
        self.dt_bias, self.A_log, self.D = (nn.Parameter(torch.empty(heads)) for _ in range(3))
        self.norm = RMSNorm(out_proj.in_features, 1e-5)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.dt_bias.uniform_(math.log(1e-3), math.log(0.1)).exp_().expm1_().log_()
        self.A_log.uniform_(1, 16).log_()
        self.D.fill_(1)

    def forward(self, signal: Tensor, step_logits: Tensor, valid: Tensor | None) -> Tensor:
        """The scan's output from left to right, before the gate and the norm."""
        convolved = self.conv1d(signal.transpose(1, 2))[..., : signal.shape[1]].transpose(1, 2)
        x, b, c = F.silu(convolved).split(self.sizes, -1)
        x = x.unflatten(-1, (len(self.D), -1))
        step = zero_padding(F.softplus(step_logits.float() + self.dt_bias.float()), valid)
        return (ssd(x, step, -self.A_log.float().exp(), b, c) + self.D[:, None] * x).flatten(2)


class BiMamba(nn.Module):
    """Unlike in the authors' code, padding does not reach the reverse direction."""

    def __init__(
        self,
        width: int,
        state_size: int,
        taps: int,
        expand: int,
        head_width: int,
        std: float,
        output_std: float,
    ) -> None:
        super().__init__()
        inner = expand * width
        heads = inner // head_width
        self.sizes = [inner, inner + 2 * state_size, heads]
        shared = Linear(width, sum(self.sizes), std), Linear(inner, width, output_std)
        self.fwd, self.bwd = (Direction(*shared, heads, state_size, taps) for _ in range(2))
        self.register_state_dict_post_hook(_copy_shared_weights)

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        gate, signal, step_logits = self.fwd.in_proj(zero_padding(x, valid)).split(self.sizes, -1)
        forward = self.fwd(signal, step_logits, valid)
        reverse = self.bwd(signal.flip(1), step_logits.flip(1), None if valid is None else valid.flip(1))
        gate = F.silu(gate.float())
        return self.fwd.out_proj((self.fwd.norm(forward * gate) + self.bwd.norm(reverse.flip(1) * gate)) / 2)


def _copy_shared_weights(module: nn.Module, state: dict[str, Tensor], prefix: str, metadata: Any) -> None:
    """The authors' checkpoints hold both names, and safetensors refuses two names for one tensor."""
    for name in ("in_proj", "out_proj"):
        key = f"{prefix}bwd.{name}.weight"
        if key in state:
            state[key] = state[key].clone()
