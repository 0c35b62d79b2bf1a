"""Chunking the recurrence `state = kept * state + added`, and joining chunks by an associative scan."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def split(array: Array, axis: int, chunk: int, fill: int = 0) -> Array:
    """Pads `axis` to whole chunks and splits it into (chunks, chunk)."""
    widths = [(0, -size % chunk if i == axis else 0) for i, size in enumerate(array.shape)]
    padded = jnp.pad(array, widths, constant_values=fill)
    return padded.reshape(*array.shape[:axis], -1, chunk, *array.shape[axis + 1 :])


def scan_order(chunk: int) -> np.ndarray:
    """[direction, i, j]: whether the scan meets j no later than i."""
    return np.stack([np.tri(chunk, dtype=bool), np.tri(chunk, dtype=bool).T])


def states_entering(kept: Array, added: Array, *, axis: int, reverse: bool) -> Array:
    """The state before each step along `axis`, from zero. `kept` broadcasts against `added`."""

    def join(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    after = jax.lax.associative_scan(join, (kept, added), reverse=reverse, axis=axis)[1]
    return delay(after, axis=axis, reverse=reverse)


def delay(array: Array, *, axis: int, reverse: bool) -> Array:
    """Each step's predecessor in the order of the scan, and zero for the first."""
    edge = jnp.zeros_like(jax.lax.slice_in_dim(array, 0, 1, axis=axis))
    if reverse:
        return jnp.concatenate([jax.lax.slice_in_dim(array, 1, None, axis=axis), edge], axis)
    return jnp.concatenate([edge, jax.lax.slice_in_dim(array, 0, -1, axis=axis)], axis)
