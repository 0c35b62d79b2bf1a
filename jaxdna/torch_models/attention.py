"""Bidirectional attention with rotary positions, whose cost under a window is linear in the length."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import Linear

# PyTorch's fused kernels want sizes that are multiples of this.
_ALIGNMENT = 8
_HIDDEN_SCORE = -1e4


class Rotary(NamedTuple):
    """Each position's turn of each pair of channels, as (length, 1, pairs) in float32."""

    cos: Tensor
    sin: Tensor

    @classmethod
    def of(cls, x: Tensor, width: int, base: float = 10000.0) -> "Rotary":
        """For the first `width` channels of each head, at the positions of a (batch, length, ...) tensor."""
        frequencies = [base ** (-channel / width) for channel in range(0, width, 2)]
        positions = torch.arange(x.shape[1], dtype=torch.float32, device=x.device)
        angles = positions[:, None, None] * positions.new_tensor(frequencies)
        return cls(angles.cos(), angles.sin())

    def turn(self, x: Tensor, interleaved: bool = False) -> Tensor:
        """Interleaved pairs come out split in halves, which leaves the queries' scores as they are."""
        pairs = self.cos.shape[-1]
        turned, rest = x[..., : 2 * pairs].float(), x[..., 2 * pairs :]
        a, b = turned.unflatten(-1, (pairs, 2)).unbind(-1) if interleaved else turned.tensor_split(2, -1)
        halves = a * self.cos - b * self.sin, b * self.cos + a * self.sin
        return torch.cat([*(half.to(x.dtype) for half in halves), rest], -1)


def attend(q: Tensor, k: Tensor, v: Tensor, valid: Tensor | None, radius: int | None = None) -> Tensor:
    """Each query sees the bases at most `radius` away. The tensors are (batch, length, heads, channels)."""
    scale, value_width = q.shape[-1] ** -0.5, v.shape[-1]
    if radius is not None and radius < q.shape[1] - 1:
        return _attend_in_blocks(q, k, v, valid, radius, scale)[..., :value_width]
    mask = None
    if valid is not None:
        # A row of nothing but padding keeps one key, so that its softmax is finite.
        mask = F.pad(valid[:, 1:], (1, 0), value=True)[:, None, None]
    q, k, v = (x.transpose(1, 2) for x in _equally_wide(q, k, v))
    return F.scaled_dot_product_attention(q, k, v, mask, scale=scale).transpose(1, 2)[..., :value_width]


def _attend_in_blocks(
    q: Tensor, k: Tensor, v: Tensor, valid: Tensor | None, radius: int, scale: float
) -> Tensor:
    """Each block of queries meets only the keys within its reach, which are overlapping views."""
    batch, length, heads, _ = q.shape
    block, halo = _aligned(min(max(radius // 2, 64), 1024)), _aligned(radius)
    if length <= block + 2 * halo:
        block, halo = length, 0
    span, spare = block + 2 * halo, -length % block

    def padded(x: Tensor, margin: int, value: float = 0) -> Tensor:
        return F.pad(x.transpose(1, 2), (0, 0, margin, spare + margin), value=value).flatten(0, 1)

    # One more channel hides padding and the margins from every query, so all blocks share one mask.
    hiding = k.new_zeros(batch, length, heads, 1)
    if valid is not None:
        hiding = hiding.masked_fill(~valid[..., None, None], _HIDDEN_SCORE)
    q, k, v = _equally_wide(
        padded(F.pad(q, (0, 1), value=1 / scale), 0),
        torch.cat([padded(k, halo), padded(hiding, halo, _HIDDEN_SCORE)], -1),
        padded(v, halo),
    )
    k, v = (x.contiguous().unfold(1, span, block).transpose(-1, -2) for x in (k, v))
    band = torch.ones(block, span, dtype=torch.bool, device=q.device).triu(halo - radius).tril(halo + radius)
    mixed = F.scaled_dot_product_attention(q.unflatten(1, (-1, block)), k, v, band, scale=scale)
    return mixed.flatten(1, 2)[:, :length].unflatten(0, (batch, heads)).transpose(1, 2)


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _equally_wide(*tensors: Tensor) -> list[Tensor]:
    """With unequal or odd widths, PyTorch would fall back on the whole matrix of scores."""
    width = _aligned(max(x.shape[-1] for x in tensors))
    return [x if x.shape[-1] == width else F.pad(x, (0, width - x.shape[-1])) for x in tensors]


class SelfAttention(nn.Module):
    """`radii` has an entry for each head, where None is no window."""

    def __init__(self, width: int, radii: Sequence[int | None], std: float, output_std: float) -> None:
        super().__init__()
        groups = [(radius, len(list(heads))) for radius, heads in itertools.groupby(radii)]
        self.radii, self.group_sizes = zip(*groups, strict=True)
        self.Wqkv = Linear(width, 3 * width, std)
        self.out_proj = Linear(width, width, output_std)

    def forward(self, x: Tensor, valid: Tensor | None, rotary: Rotary) -> Tensor:
        q, k, v = self.Wqkv(x).unflatten(-1, (3, sum(self.group_sizes), -1)).unbind(2)
        groups = (part.split(self.group_sizes, 2) for part in (rotary.turn(q), rotary.turn(k), v))
        mixed = [attend(q, k, v, valid, radius) for q, k, v, radius in zip(*groups, self.radii, strict=True)]
        return self.out_proj(torch.cat(mixed, 2).flatten(2))
