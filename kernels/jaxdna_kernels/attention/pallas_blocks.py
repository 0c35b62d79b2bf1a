"""What the kernels of both chips share: masking and the running softmax.

Exponents are in base 2, which the hardware has; `scale` is the positive factor of the raw scores.
"""

# Types are also checked against jax 0.10.2, whose Pallas lacks some of what is used here.
# mypy: disable-error-code="attr-defined, call-arg"

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from jaxdna_kernels.attention.pallas_plan import ROWS, Sight, Task, blocks_between

Result = TypeVar("Result")

LOG2_E = math.log2(math.e)


def filled(shape: tuple[int, ...], value: float, layout: Any) -> Array:
    return plgpu.layout_cast(jnp.full(shape, value, jnp.float32), layout)


def per_row(vector: Array, shape: tuple[int, ...]) -> Array:
    return lax.broadcast_in_dim(vector, shape, [0])


def load_row_vector(ref: Any, layout: Any) -> Array:
    return plgpu.load(ref, layout=layout.reduce(1), optimized=False)


def load_per_column(ref: Any, layout: Any) -> Array:
    """A block whose rows all equal the vector in `ref`."""
    vector = plgpu.load(ref, layout=layout.reduce(0), optimized=False)
    return lax.broadcast_in_dim(vector, (ROWS, *vector.shape), [1])


class Softmax(NamedTuple):
    """For each row, the largest exponent so far and the sum of the weights relative to it."""

    peak: Array
    total: Array

    @classmethod
    def empty(cls, layout: Any) -> "Softmax":
        # A finite peak keeps rows that have seen nothing free of inf - inf.
        return cls(filled((ROWS,), -1e30, layout.reduce(1)), filled((ROWS,), 0, layout.reduce(1)))

    def finish(self, weighted: Array) -> tuple[Array, Array]:
        """The output, and the base-2 logarithm of each row's normaliser."""
        total = jnp.where(self.total == 0, 1.0, self.total)
        return weighted * per_row(1 / total, weighted.shape), self.peak + jnp.log2(total)


class Mask:
    """What the `ROWS` rows from `row` on may see. `step` numbers the task's blocks of columns."""

    def __init__(self, sight: Sight, task: Task, row: Array, layout: Any) -> None:
        self.task, self.row, self.layout = task, row, layout
        self.start, self.stop = (
            load_row_vector(ref.at[task.batch, pl.ds(row, ROWS)], layout) for ref in (sight.start, sight.stop)
        )
        self.any_low, self.all_high = sight.bounds(task.batch, row, task.radius)
        self.all_low, self.any_high = sight.bounds(task.batch, row + ROWS - 1, task.radius)

    def steps(self, columns: int) -> tuple[Array, Array]:
        """The half-open range of steps in which any row sees anything."""
        first, stop = blocks_between(self.any_low, self.any_high, columns)
        return first - self.task.first, stop - self.task.first

    def update(
        self, softmax: Softmax, scores: Array, step: Any, scale: float
    ) -> tuple[Softmax, Array, Array]:
        """The next state, the block's weights, and the factor by which earlier weights shrink."""

        def update(scores: Array) -> tuple[Softmax, Array, Array]:
            peak = jnp.maximum(softmax.peak, scores.max(axis=1) * (scale * LOG2_E))
            shrink = jnp.exp2(softmax.peak - peak)
            weights = jnp.exp2(scores * (scale * LOG2_E) - per_row(peak, scores.shape))
            return Softmax(peak, softmax.total * shrink + weights.sum(axis=1)), weights, shrink

        return self._apply(update, scores, step)

    def weights(self, scores: Array, step: Any, log_total: Array, scale: float) -> Array:
        """The finished softmax of one block."""
        return self._apply(lambda scores: jnp.exp2(scores * (scale * LOG2_E) - log_total), scores, step)

    def _apply(self, then: Callable[[Array], Result], scores: Array, step: Any) -> Result:
        """`then(scores)`, with -inf wherever a row may not look. Interior blocks need no mask.

        `then` stays inside the branches: otherwise the assembler moves a later wait for the tensor
        cores ahead of it, and the two no longer overlap.
        """
        columns = scores.shape[1]
        column = (self.task.first + step) * columns
        return lax.cond(
            (column >= self.all_low) & (column + columns <= self.all_high),
            lambda: then(scores),
            lambda: then(jnp.where(self._visible(column, columns), scores, -jnp.inf)),
        )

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
