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
