"""Segment ids, the one way in which every kernel learns about padding and packing.

A run of equal ids along a row is one sequence. Negative ids are padding: they reach no other
position, and their own outputs are zero.
"""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

PADDING = -1


def number_runs(segment_ids: Int[Array, "batch length"] | None, shape: tuple[int, ...]) -> Array:
    """Ids that are equal only within one run of one row, and `PADDING` at padding."""
    rows = jax.lax.broadcasted_iota(jnp.int32, shape, 0)
    if segment_ids is None:
        return rows
    chex.assert_shape(segment_ids, shape)
    return jnp.where(segment_ids < 0, PADDING, rows * shape[1] + run_starts(segment_ids))


def run_starts(segment_ids: Int[Array, "batch length"]) -> Int[Array, "batch length"]:
    """For each position, where its run begins."""
    position = jax.lax.broadcasted_iota(jnp.int32, segment_ids.shape, 1)
    begins = segment_ids != jnp.roll(segment_ids, 1, axis=1)
    return jax.lax.cummax(jnp.where(begins, position, 0), axis=1)
