"""Moving padding to the end of each row, so that layers meet it nowhere else."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Int


def left_align(ids: Int[Array, "batch length"], pad_id: int) -> tuple[Array, Callable[[Array], Array]]:
    """The aligned ids, and a function that puts a (batch, length, ...) result back in place."""
    valid = ids != pad_id
    rank = jnp.cumsum(valid, axis=1, dtype=jnp.int32)
    position = jnp.arange(ids.shape[1])[None]
    destination = jnp.where(valid, rank - 1, rank[:, -1:] + position - rank)
    rows = jnp.arange(ids.shape[0])[:, None]

    def restore(result: Array) -> Array:
        return result.at[rows, destination].get(unique_indices=True, mode="promise_in_bounds")

    return jnp.zeros_like(ids).at[rows, destination].set(ids, unique_indices=True), restore
