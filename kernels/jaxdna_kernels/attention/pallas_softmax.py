"""Masking and the running softmax on blocks in registers, for every kind of card.

Exponents are in base 2, which the hardware has; `scale` is the positive factor of the raw scores.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from jaxdna_kernels.attention.pallas_plan import ROWS, Sight, Task

Result = TypeVar("Result")

LOG2_E = math.log2(math.e)


def filled(shape: tuple[int, ...], value: float, layout: Any) -> Array:
    return plgpu.layout_cast(jnp.full(shape, value, jnp.float32), layout)


def per_row(vector: Array, shape: tuple[int, ...]) -> Array:
    return lax.broadcast_in_dim(vector, shape, [0])


def per_column(vector: Array, shape: tuple[int, ...]) -> Array:
    return lax.broadcast_in_dim(vector, shape, [1])


def load_row_vector(ref: Any, layout: Any) -> Array:
    return plgpu.load(ref, layout=layout.reduce(1), optimized=False)


class Mask:
    """What the `ROWS` rows from `row` on may see."""

    def __init__(self, sight: Sight, task: Task, row: Array, layout: Any) -> None:
        self.task, self.row, self.layout = task, row, layout
        self.start, self.stop = (
            load_row_vector(ref.at[task.batch, pl.ds(row, ROWS)], layout) for ref in (sight.start, sight.stop)
        )
        _, self.all_high = sight.bounds(task.batch, row, task.radius)
        self.all_low, _ = sight.bounds(task.batch, row + ROWS - 1, task.radius)

    def apply(self, then: Callable[[Array], Result], scores: Array, step: Array | int) -> Result:
        """`then(scores)`, with -inf wherever a row may not look in the task's block number `step`.

        `then` stays inside the branches: otherwise the assembler moves a later wait for the tensor
        cores ahead of it, and the two no longer overlap.
        """
        columns = scores.shape[1]
        column = (self.task.first + step) * columns
        whole = (column >= self.all_low) & (column + columns <= self.all_high)

        def masked() -> Result:
            return then(jnp.where(self._visible(column, columns), scores, -jnp.inf))

        return lax.cond(whole, lambda: then(scores), masked)

    def _visible(self, column: Array, columns: int) -> Array:
        # Constant steps from one narrow strip, since a whole block of indices would hog registers.
        strip = (ROWS, 8)
        i, j = (plgpu.broadcasted_iota(jnp.int32, strip, axis, layout=self.layout) for axis in (0, 1))
        low = jnp.maximum(per_row(self.start, strip), i + (self.row - self.task.radius))
        high = jnp.minimum(per_row(self.stop, strip), i + (self.row + self.task.radius + 1))
        past_low, width = j + column - low, (high - low).astype(jnp.uint32)
        # Unsigned, one comparison tests both ends.
        strips = [(past_low + shift).astype(jnp.uint32) < width for shift in range(0, columns, 8)]
        return jnp.concatenate(strips, axis=1)


class Softmax(NamedTuple):
    """For each row, the largest exponent so far and the sum of the weights relative to it."""

    peak: Array
    total: Array

    @classmethod
    def empty(cls, layout: Any) -> "Softmax":
        # A finite peak keeps rows that have seen nothing free of inf - inf.
        return cls(filled((ROWS,), -1e30, layout.reduce(1)), filled((ROWS,), 0, layout.reduce(1)))

    def update(self, scores: Array, scale: float) -> tuple["Softmax", Array, Array]:
        """The next state, the block's weights, and the factor by which earlier weights shrink."""
        peak = jnp.maximum(self.peak, scores.max(axis=1) * (scale * LOG2_E))
        shrink = jnp.exp2(self.peak - peak)
        weights = probabilities(scores, per_row(peak, scores.shape), scale)
        return Softmax(peak, self.total * shrink + weights.sum(axis=1)), weights, shrink

    def finish(self, weighted: Array) -> tuple[Array, Array]:
        """The output, and the base-2 logarithm of each row's normaliser."""
        total = jnp.where(self.total == 0, 1.0, self.total)
        return weighted * per_row(1 / total, weighted.shape), self.peak + jnp.log2(total)


def probabilities(scores: Array, log_total: Array, scale: float) -> jax.Array:
    return jnp.exp2(scores * (scale * LOG2_E) - log_total)
