"""Linear recurrences as matrix products over tiles, in time and memory linear in the length."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .layers import without_autocast

_TILE = 16
_CHUNK = 64


def linear_scan(log_kept: Tensor, added: Tensor) -> Tensor:
    """Each `state = exp(log_kept) * state + added`, from zero, for (..., length) and (..., length, width)."""
    length = log_kept.shape[-1]
    with without_autocast(added):
        if length <= _TILE:
            # Summing each span by itself is exact where a difference of two long sums would not be.
            spans = log_kept[..., None].expand(*log_kept.shape, length).tril(-1).cumsum(-2)
            return spans.exp().tril() @ added
        log_kept, added = _tiles(log_kept, -1, _TILE), _tiles(added, -2, _TILE)
        within, since_start = linear_scan(log_kept, added), log_kept.cumsum(-1)
        entering = _states_before(since_start[..., -1], within[..., -1, :])
        states = torch.addcmul(within, since_start.exp()[..., None], entering[..., None, :])
        return states.flatten(-3, -2)[..., :length, :]


def ssd(x: Tensor, step: Tensor, rate: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Mamba-2's `y = state @ c`, where `state = exp(step * rate) * state + step * outer(x, b)`.

    `x` is (batch, length, heads, channels), and `b` and `c` are (batch, length, state). `step` is
    (batch, length, heads) and `rate` (heads,), both in float32, as are the states and the result.
    """
    length, dtype = x.shape[1], x.dtype
    x, step, b, c = (_tiles(part, -part.ndim + 1, _CHUNK) for part in (x * step[..., None], step, b, c))
    since_start = (step * rate).cumsum(2)
    whole = since_start[:, :, -1]

    # n: chunk; i, j: positions in it; h: head; p: channel; s: state.
    by_head = since_start.transpose(2, 3)
    decay = (by_head[..., :, None] - by_head[..., None, :]).tril().exp()
    scores = decay * (c @ b.transpose(-1, -2)).tril()[:, :, None]
    within = torch.einsum("bnhij,bnjhp->bnihp", scores.to(dtype), x.to(dtype))

    at_end = x * (whole[:, :, None] - since_start).exp()[..., None]
    added = torch.einsum("bnjhp,bnjs->bhnps", at_end.to(dtype), b)
    entering = _states_before(whole.transpose(1, 2), added.flatten(-2).float()).view_as(added)
    carried = torch.einsum("bhnps,bnis->bnihp", entering.to(dtype), c)
    return (within + carried * since_start.exp()[..., None]).flatten(1, 2)[:, :length]


def _states_before(log_kept: Tensor, added: Tensor) -> Tensor:
    return F.pad(linear_scan(log_kept[..., :-1], added[..., :-1, :]), (0, 0, 1, 0))


def _tiles(x: Tensor, axis: int, size: int) -> Tensor:
    """Splits an axis, counted from the end, into (tiles, size). Zeros fill the last tile."""
    spare = -x.shape[axis] % size
    return (F.pad(x, (0, 0) * (-axis - 1) + (0, spare)) if spare else x).unflatten(axis, (-1, size))
