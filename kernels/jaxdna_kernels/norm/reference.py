"""The definition."""

import jax
import jax.numpy as jnp
from jaxtyping import Array


def normalise(x: Array, scale: Array, bias: Array | None, epsilon: float) -> Array:
    """In float32."""
    x = x.astype(jnp.float32)
    if bias is None:
        unit = x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + epsilon)
        return unit * jnp.broadcast_to(scale, x.shape)
    unit = jax.nn.standardize(x, epsilon=epsilon)
    return unit * jnp.broadcast_to(scale, x.shape) + jnp.broadcast_to(bias, x.shape)


def add_and_normalise(
    stream: Array, added: Array | None, scale: Array, bias: Array | None, epsilon: float, dtype: jnp.dtype
) -> tuple[Array, Array]:
    stream = stream if added is None else stream + added.astype(stream.dtype)
    return stream, normalise(stream, scale, bias, epsilon).astype(dtype)
