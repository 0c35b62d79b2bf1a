"""How the XLA path cuts attention into tiles, and its loops over rows, queries and keys."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.backends import gpu

Arrays = tuple[Array, ...]


class Limits(NamedTuple):
    """The largest tile: on a CPU it should stay in cache, and on a GPU it should fill the card."""

    queries: int
    keys: int
    scores: int
    positions: int
    """Of all the rows that are copied out together."""


LIMITS = {"cpu": Limits(1024, 512, 2**20, 2**15), "gpu": Limits(1024, 4096, 2**27, 2**24)}
_LOOP_COST = 64
"""Walking a window's blocks costs as much as scoring so many more keys."""
_WIDEST_BAND = 64
"""Up to this radius, one block is too little work for a turn of a loop."""


class Tiling(NamedTuple):
    queries: int
    keys: int
    one_pass: bool
    """Whether one tile of keys covers all that a block of queries can see."""
    blocks: int = 1
    """Blocks of queries that are visited together. Each one's keys then lie evenly around it."""

    @property
    def stride(self) -> int:
        return self.blocks * self.queries

    @property
    def margin(self) -> int:
        """The padding before and after a row."""
        return (self.keys - self.queries) // 2 if self.blocks > 1 else 0


class Span(NamedTuple):
    """Stretches of `size` positions, `step` apart. Each is read as a row of its own."""

    first: Array
    size: int
    stretches: int = 1
    step: int = 0

    def read(self, x: Array, axis: int = 1) -> Array:
        return self._cut(self._whole(x, axis), axis)

    def write(self, x: Array, part: Array) -> Array:
        """For stretches that do not overlap."""
        return self._put(x, part.reshape(len(x), -1, x.shape[2]), 1)

    def add(self, x: Array, part: Array, axis: int) -> Array:
        whole = self._whole(x, axis)
        (joined,) = jax.linear_transpose(lambda whole: self._cut(whole, axis), whole)(part)
        return self._put(x, whole + joined, axis)

    def _whole(self, x: Array, axis: int) -> Array:
        size = self.size + (self.stretches - 1) * self.step
        return jax.lax.dynamic_slice_in_dim(x, self.first, size, axis, allow_negative_indices=False)

    def _put(self, x: Array, whole: Array, axis: int) -> Array:
        whole = whole.astype(x.dtype)
        return jax.lax.dynamic_update_slice_in_dim(x, whole, self.first, axis, allow_negative_indices=False)

    def _cut(self, whole: Array, axis: int) -> Array:
        if self.stretches == 1:
            return whole
        steps = whole.reshape(*whole.shape[:axis], -1, self.step, *whole.shape[axis + 1 :])
        steps = jnp.moveaxis(steps, axis, 1)
        shifted = [steps[:, shift : shift + self.stretches] for shift in range(self.size // self.step)]
        return jax.lax.collapse(jnp.concatenate(shifted, axis + 1), 0, 2)


def map_rows(
    function: Callable[..., Arrays], radii: tuple[int, ...], inputs: Arrays, outputs: Arrays
) -> Arrays:
    """Fills `outputs` with `function(tiling, *inputs)`, a few (batch, head) rows at a time.

    Arrays are (batch, length, heads, channels) here. `function` takes and gives them as (rows,
    length, channels), padded with zeros to suit the tiling.
    """
    limits = LIMITS["gpu" if gpu() else "cpu"]
    length, first_head = inputs[0].shape[1], 0
    for tiling, group in itertools.groupby(_choose_tiling(length, r, limits) for r in radii):
        heads = range(first_head, first_head := first_head + len(list(group)))
        most_rows = max(1, min(limits.scores // (tiling.stride * tiling.keys), limits.positions // length))
        outputs = _map_group(function, tiling, heads, most_rows, inputs, outputs)
    return outputs


def _map_group(
    function: Callable[..., Arrays],
    tiling: Tiling,
    heads: Sequence[int],
    most_rows: int,
    inputs: Arrays,
    outputs: Arrays,
) -> Arrays:
    batch, length = inputs[0].shape[:2]
    chunk_heads = _largest_divisor(len(heads), most_rows)
    chunk_batch = _largest_divisor(batch, most_rows // chunk_heads)
    head_chunks = len(heads) // chunk_heads
    margin = tiling.margin
    padding = (0, 0), (margin, margin + max(-length % tiling.stride, tiling.keys - length)), (0, 0)

    def step(index: Array, outputs: Arrays) -> Arrays:
        row, head = jax.lax.div(index, head_chunks), jax.lax.rem(index, head_chunks)
        corner = row * chunk_batch, 0, heads[0] + head * chunk_heads, 0

        def read(x: Array) -> Array:
            sizes = chunk_batch, length, chunk_heads, x.shape[3]
            part = jax.lax.dynamic_slice(x, corner, sizes, allow_negative_indices=False)
            return jnp.pad(part.swapaxes(1, 2).reshape(-1, length, x.shape[3]), padding)

        def write(x: Array, rows: Array) -> Array:
            part = (
                rows[:, margin : margin + length].reshape(chunk_batch, -1, length, x.shape[3]).swapaxes(1, 2)
            )
            return jax.lax.dynamic_update_slice(x, part.astype(x.dtype), corner, allow_negative_indices=False)

        return tuple(map(write, outputs, function(tiling, *map(read, inputs))))

    return jax.lax.fori_loop(0, batch // chunk_batch * head_chunks, step, outputs)


def fold_query_blocks(tiling: Tiling, visit: Callable[[Span, Arrays], Arrays], state: Arrays) -> Arrays:
    """Folds `visit(block, state)` over the positions of `state[0]`."""

    def step(index: Array, state: Arrays) -> Arrays:
        first = tiling.margin + index * tiling.stride
        return visit(Span(first, tiling.queries, tiling.blocks, tiling.queries), state)

    return jax.lax.fori_loop(0, (state[0].shape[1] - 2 * tiling.margin) // tiling.stride, step, state)


def fold_key_tiles(
    tiling: Tiling,
    block: Span,
    low: Array,
    high: Array,
    visit: Callable[[Span, Array | None, Arrays], Arrays],
    state: Arrays,
) -> Arrays:
    """Folds `visit(tile, visible, state)` over the keys low[i] <= j < high[i] of a block's queries.

    `visible` is None in the interior, where every query sees the whole tile.
    """
    length = low.shape[1]
    low, high = block.read(low), block.read(high)
    if tiling.blocks > 1:
        tile = block._replace(first=block.first - tiling.margin, size=tiling.keys)
        starts = tile.first - tiling.margin + jnp.arange(len(low)) % tiling.blocks * tiling.queries
        key = starts[:, None, None] + jnp.arange(tiling.keys)[None, None]
        return visit(tile, (low <= key) & (key < high), state)

    first = jnp.min(jnp.where(low < high, low, length))

    def masked(index: Array | int, state: Arrays) -> Arrays:
        # A tile that would pass the row's end moves back, and hides the keys that it repeats.
        wanted = first + index * tiling.keys
        tile = Span(jnp.minimum(wanted, length - tiling.keys), tiling.keys)
        key = tile.first + jnp.arange(tiling.keys)[None, None]
        return visit(tile, (jnp.maximum(low, wanted) <= key) & (key < high), state)

    def whole(index: Array, state: Arrays) -> Arrays:
        return visit(Span(first + index * tiling.keys, tiling.keys), None, state)

    if tiling.one_pass:
        return masked(0, state)
    tiles = -((first - jnp.max(jnp.where(low < high, high, 0))) // tiling.keys)
    before = jnp.maximum(-((first - low.max()) // tiling.keys), 0)
    interior = jnp.maximum((high.min() - first) // tiling.keys - before, 0)
    state = jax.lax.fori_loop(before, before + interior, whole, state)
    return jax.lax.fori_loop(
        0, tiles - interior, lambda i, state: masked(jnp.where(i < before, i, i + interior), state), state
    )


def _choose_tiling(length: int, radius: int, limits: Limits) -> Tiling:
    if radius <= _WIDEST_BAND and (band := _band(length, radius, limits)):
        return band
    radius = 16 * -(-radius // 16)
    # Each query meets `queries + 2 * radius` keys; small blocks waste less but multiply slowly.
    queries = _even_part(length, min(limits.queries, max(radius // 2, min(radius, 256), 32)))
    if queries + 2 * radius + _LOOP_COST >= length:
        queries, radius = _even_part(length, limits.queries), length
    window = min(queries + 2 * radius, length)
    keys = _even_part(window, limits.keys if window > 2 * limits.keys else window)
    return Tiling(queries, keys, keys >= window)


def _band(length: int, radius: int, limits: Limits) -> Tiling | None:
    """Many blocks at once, each with a whole number of blocks of keys, if the row is long enough."""
    queries = 16 * max(1, -(-radius // 16))
    keys = queries * (1 + -(-2 * radius // queries))
    most = limits.scores // (queries * keys)
    if most < 2 or keys + _LOOP_COST >= length:
        return None
    return Tiling(queries, keys, True, _even_part(-(-length // queries), most, multiple=1))


def _even_part(total: int, most: int, multiple: int = 16) -> int:
    """The size, rounded up, of the fewest equal parts of at most `most` that cover `total`."""
    return multiple * -(-total // (multiple * -(-total // most)))


def _largest_divisor(number: int, most: int) -> int:
    return max(n for n in range(1, min(number, most) + 1) if number % n == 0)
