"""BiMamba-2 as PyTorch's users run it: a one-way scan called twice with flips. It projects only once."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from jaxdna.torch_models.mamba import BiMamba, Direction

Scan = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, int, Tensor], Tensor]
"""Takes x, the steps, the rates, b, c, the chunk size and the skip weights, as mamba_ssm does."""


def convolve(signal: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The causal depthwise convolution and its SiLU, in the form that torch.compile makes one kernel of."""
    taps, length = weight.shape[-1], signal.shape[1]
    padded = F.pad(signal, (0, 0, taps - 1, 0))
    total = sum((padded[:, tap : tap + length] * weight[:, 0, tap] for tap in range(taps)), bias)
    return F.silu(total).to(signal.dtype)


def convolve_channels_last(signal: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The same, in the form that a CPU runs fastest without compiling."""
    image = F.pad(signal, (0, 0, weight.shape[-1] - 1, 0)).mT[:, :, None]
    return F.silu(F.conv2d(image, weight[:, :, None], bias, groups=len(weight)))[:, :, 0].mT


def norm_after_gate(y: Tensor, gate: Tensor, norm: nn.RMSNorm) -> Tensor:
    return norm(y.float() * F.silu(gate.float())).to(y.dtype)


class TwoScans(nn.Module):
    def __init__(self, layer: BiMamba, chunk: int, inside_compile: bool) -> None:
        super().__init__()
        self.fwd, self.bwd, self.sizes, self.chunk = layer.fwd, layer.bwd, layer.sizes, chunk
        self.convolve, self.norm = convolve, norm_after_gate
        self.scan: Scan
        if not self.fwd.D.is_cuda:
            from transformers.models.mamba2.modeling_mamba2 import mamba2_chunk_scan

            self.scan = mamba2_chunk_scan
            self.convolve = convolve if inside_compile else convolve_channels_last
            return
        from benchmarks.peers import mamba_kernels as kernels

        self.scan = kernels.scan if inside_compile else kernels.eager_scan
        if not inside_compile:
            # This one kernel stands in for the causal_conv1d package, which needs a CUDA build.
            self.convolve = torch.compile(convolve, dynamic=False)
            self.norm = lambda y, gate, norm: kernels.gated_norm(
                y, norm.weight, None, gate, norm.eps, norm_before_gate=False
            )

    def one_way(self, direction: Direction, signal: Tensor, step_logits: Tensor) -> Tensor:
        convolved = self.convolve(signal, direction.conv1d.weight, direction.conv1d.bias)
        x, b, c = convolved.split(direction.sizes, -1)
        step, rate = F.softplus(step_logits.float() + direction.dt_bias), -direction.A_log.exp()
        x = x.unflatten(-1, (len(rate), -1))
        return self.scan(x, step, rate, b[:, :, None], c[:, :, None], self.chunk, direction.D).flatten(2)

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        if valid is not None:
            x = torch.where(valid[..., None], x, 0)
        gate, signal, step_logits = self.fwd.in_proj(x).split(self.sizes, -1)
        forward = self.one_way(self.fwd, signal, step_logits)
        if valid is not None:
            # A step of zero keeps the padding, which comes first in reverse, out of the state.
            step_logits = torch.where(valid[..., None], step_logits, -1e4)
        reverse = self.one_way(self.bwd, signal.flip(1), step_logits.flip(1)).flip(1)
        both = self.norm(forward, gate, self.fwd.norm) + self.norm(reverse, gate, self.bwd.norm)
        return self.fwd.out_proj(both) / 2
