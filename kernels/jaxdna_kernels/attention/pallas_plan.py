"""Tile sizes for the Pallas kernels, and which blocks each tile has to visit.

Every kernel keeps some *rows* in place and streams blocks of *columns* past them. Rows are queries
and columns are keys, or the reverse for the gradients of keys and values. Seeing is symmetric, so
one plan serves both.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jaxtyping import Array, Float, Int

from jaxdna_kernels.pallas_support import AMPERE, HOPPER

ROWS = 64
"""The rows that one warpgroup multiplies."""
LENGTH_MULTIPLE = 128


@dataclasses.dataclass(frozen=True)
class Tiles:
    groups: int
    """A tile has this many groups of `ROWS` rows."""
    columns: int
    stages: tuple[int, ...] = (2, 2)
    """Blocks in flight of the two streamed arrays. With one number, they share their barriers."""
    row_stages: int = 1
    tasks: int = 1
    """Tasks for one program. With two `row_stages`, it fetches the next while it finishes the last."""
    overlap: bool = False
    """Forward: a warpgroup takes one block's softmax while it adds the last block's values."""
    offsets: bool = False
    """Queries: the kernel computes `Pass.offset` itself, for which the output needs shared memory."""
    split: bool = False
    """Keys: the two gradients accumulate apart, as a warpgroup's registers cannot hold both."""


class Tiling(NamedTuple):
    forward: Tiles
    queries: Tiles
    keys: Tiles


_short_tasks = functools.partial(Tiles, stages=(4,), row_stages=2, tasks=4)

# By chip and head size. Hopper's come from timings on an H100; Ampere's are only chosen to fit.
TILINGS = {
    HOPPER: {
        32: Tiling(_short_tasks(4, 128, tasks=8), _short_tasks(3, 64, offsets=True), _short_tasks(3, 64)),
        64: Tiling(_short_tasks(3, 128), _short_tasks(3, 64, offsets=True), _short_tasks(3, 64)),
        128: Tiling(
            Tiles(3, 128, (2,)), Tiles(3, 64, (2,), offsets=True), Tiles(2, 64, (3,), row_stages=2, tasks=2)
        ),
        192: Tiling(Tiles(2, 64, overlap=True), Tiles(2, 64), Tiles(1, 64, split=True)),
        256: Tiling(Tiles(2, 64, overlap=True), Tiles(2, 64, (2, 1)), Tiles(1, 64, split=True)),
    },
    AMPERE: {
        32: Tiling(Tiles(1, 64), Tiles(1, 64), Tiles(1, 64)),
        64: Tiling(Tiles(1, 64), Tiles(1, 64), Tiles(1, 64)),
        128: Tiling(Tiles(1, 64), Tiles(1, 32), Tiles(1, 32)),
        192: Tiling(Tiles(1, 32), Tiles(1, 32), Tiles(1, 32, split=True)),
        256: Tiling(Tiles(1, 32), Tiles(1, 32), Tiles(1, 32, split=True)),
    },
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sight:
    """Row i sees the columns start[i] <= j < stop[i] within its head's radius. Neither bound decreases."""

    start: Int[Array, "batch length"]
    stop: Int[Array, "batch length"]
    heads: Int[Array, "2 heads"]
    """Each head's number and radius, widest first so that short tasks fill the last wave."""

    @classmethod
    def of(cls, start: Array, stop: Array, radii: tuple[int, ...]) -> "Sight":
        order = np.argsort(np.negative(radii), kind="stable")
        return cls(start, stop, jnp.asarray([order, np.take(radii, order)], jnp.int32))

    def tiles_in_a_row(self, tiles: Tiles) -> int:
        return pl.cdiv(self.start.shape[1], tiles.groups * ROWS)

    def tasks(self, tiles: Tiles) -> int:
        return self.heads.shape[1] * self.start.shape[0] * self.tiles_in_a_row(tiles)

    def task(self, tiles: Tiles, index: Array) -> "Task":
        """Inside a kernel, the task with this index. Neighbours share their columns in the cache."""
        batch_size, length = self.start.shape
        rest, tile = _divide(index, self.tiles_in_a_row(tiles))
        rank, batch = _divide(rest, batch_size)
        row, radius = tile * (tiles.groups * ROWS), self.heads[1, rank]
        low, _ = self.bounds(batch, row, radius)
        _, high = self.bounds(batch, jnp.minimum(row + tiles.groups * ROWS, length) - 1, radius)
        first, stop = blocks_between(low, high, tiles.columns)
        return Task(batch, self.heads[0, rank], radius, row, first, jnp.maximum(stop - first, 1))

    def bounds(self, batch: Array, row: Array, radius: Array) -> tuple[Array, Array]:
        """The half-open range of columns that one row sees."""
        low = jnp.maximum(self.start[batch, row], row - radius)
        return low, jnp.minimum(self.stop[batch, row], row + radius + 1)


class Task(NamedTuple):
    """One tile of rows of one head."""

    batch: Array
    head: Array
    radius: Array
    row: Array
    first: Array
    """The first block of columns that any row sees."""
    blocks: Array
    """At least one, so that a pipeline always has a first step."""

    def part(self, ref: Any, start: Array, size: int) -> Any:
        """Some positions of a (batch, heads, length) or (batch, length, heads, channels) array."""
        if len(ref.shape) == 3:
            return ref.at[self.batch, self.head, pl.ds(start, size)]
        return ref.at[self.batch, pl.ds(start, size), self.head]


class Pass(NamedTuple):
    """What a forward pass leaves for the gradients."""

    q: Array
    k: Array
    v: Array
    sight: Sight
    out: Array
    log_total: Float[Array, "batch heads length"]

    def offset(self, d_out: Array) -> Float[Array, "batch heads length"]:
        """What the softmax adds to the gradient of each of a query's weights."""
        return -(self.out.astype(jnp.float32) * d_out.astype(jnp.float32)).sum(-1).transpose(0, 2, 1)


def like(x: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def row_vector_like(x: Array) -> jax.ShapeDtypeStruct:
    batch, length, heads, _ = x.shape
    return jax.ShapeDtypeStruct((batch, heads, length), jnp.float32)


def blocks_between(low: Array, high: Array, columns: int) -> tuple[Array, Array]:
    """The half-open range of blocks that covers the columns low <= j < high."""
    return _divide(low, columns)[0], _divide(high + columns - 1, columns)[0]


def _divide(natural: Array, divisor: int) -> tuple[Array, Array]:
    quotient = lax.div(natural, jnp.int32(divisor))
    return quotient, natural - quotient * divisor
