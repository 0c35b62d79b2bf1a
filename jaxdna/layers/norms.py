"""Normalisation, with statistics in float32."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class RMSNorm(nn.Module):
    """Returns float32; the next projection casts, and XLA fuses the two."""

    epsilon: float

    @nn.compact
    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])

        # The backward pass needs only `x`; without this a loop over layers would keep more.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def normalise(x: Array, scale: Array) -> Array:
            x = x.astype(jnp.float32)
            unit = x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + self.epsilon)
            return unit * jnp.broadcast_to(scale, x.shape)

        return normalise(x, scale)


class LayerNorm(nn.Module):
    """Returns float32. Unlike Flax's, it keeps only `x` for the backward pass."""

    epsilon: float

    @nn.compact
    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def normalise(x: Array, scale: Array) -> Array:
            unit = jax.nn.standardize(x.astype(jnp.float32), epsilon=self.epsilon)
            return unit * jnp.broadcast_to(scale, x.shape)

        return normalise(x, scale) + jnp.broadcast_to(bias, x.shape)
