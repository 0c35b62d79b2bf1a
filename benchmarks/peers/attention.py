"""Windowed attention through FlexAttention on a GPU, and through SDPA on a CPU."""

import functools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from jaxdna.torch_models.attention import Rotary, SelfAttention

BLOCK = 128


@functools.cache
def window_block_mask(length: int, head_radii: tuple[int, ...], device: str) -> BlockMask:
    """What `create_block_mask` gives for the windows, without its pass over every pair."""
    radii = torch.tensor(head_radii, dtype=torch.int32, device=device)
    first = torch.arange(0, length, BLOCK, device=device)
    apart, radius = (first[:, None] - first).abs(), radii[None, :, None, None]
    whole = apart + BLOCK - 1 <= radius
    partly = (apart - BLOCK + 1 <= radius) & ~whole

    def listed(chosen: Tensor) -> tuple[Tensor, Tensor]:
        return chosen.sum(-1).int(), chosen.int().argsort(dim=-1, descending=True, stable=True).int()

    def visible(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (query - key).abs() <= radii[head]

    return BlockMask.from_kv_blocks(*listed(partly), *listed(whole), BLOCK, visible, (length, length))


def additive_mask(length: int, radii: Sequence[int], like: Tensor) -> Tensor:
    """(1, radii, length, length), in the form that SDPA's kernels read."""
    mask = like.new_full((1, len(radii), length, length), -torch.inf)
    for plane, radius in zip(mask[0], radii, strict=True):
        plane.masked_fill_(torch.ones_like(plane, dtype=torch.bool).tril_(radius).triu_(-radius), 0)
    return mask


def compiled_flex(autotune: bool) -> Callable[..., Tensor]:
    mode = "max-autotune-no-cudagraphs" if autotune else None
    return torch.compile(flex_attention, dynamic=False, mode=mode)


class OneCallAttention(nn.Module):
    """All heads in one kernel, with the mask made beforehand."""

    def __init__(self, layer: SelfAttention, length: int, inside_compile: bool) -> None:
        super().__init__()
        self.Wqkv, self.out_proj, self.heads = layer.Wqkv, layer.out_proj, sum(layer.group_sizes)
        groups = zip(layer.radii, layer.group_sizes, strict=True)
        radii = tuple(length if radius is None else radius for radius, size in groups for _ in range(size))
        self.on_gpu = self.Wqkv.weight.is_cuda
        if self.on_gpu:
            self.mask = window_block_mask(length, radii, "cuda")
            self.flex = flex_attention if inside_compile else compiled_flex(autotune=False)
        else:
            self.mask = additive_mask(length, radii, self.Wqkv.weight)

    def forward(self, x: Tensor, valid: None, rotary: Rotary) -> Tensor:
        q, k, v = self.Wqkv(x).unflatten(-1, (3, self.heads, -1)).unbind(2)
        q, k, v = (part.transpose(1, 2) for part in (rotary.turn(q), rotary.turn(k), v))
        if self.on_gpu:
            mixed = self.flex(q, k, v, block_mask=self.mask)
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, self.mask)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))
