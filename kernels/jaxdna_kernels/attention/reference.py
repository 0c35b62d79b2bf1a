"""Attention as it is defined, with the whole matrix of scores in memory."""

import jax
import jax.numpy as jnp
from jaxtyping import Array


def attend(
    q: Array, k: Array, v: Array, start: Array, stop: Array, radii: tuple[int, ...], scale: float
) -> Array:
    """Query i of head h sees the keys start[i] <= j < stop[i] with |i - j| <= radii[h]."""
    j = jnp.arange(q.shape[1])[None, None, None, :]
    i = j.swapaxes(2, 3)
    near = jnp.abs(i - j) <= jnp.array(radii)[None, :, None, None]
    visible = near & (start[:, None, :, None] <= j) & (j < stop[:, None, :, None])
    scores = scale * jnp.einsum("bihd,bjhd->bhij", q, k, precision="highest").astype(jnp.float32)
    weights = jax.nn.softmax(scores, where=visible)
    return jnp.einsum("bhij,bjhd->bihd", weights.astype(v.dtype), v, precision="highest")
