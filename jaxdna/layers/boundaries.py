"""Deciding where chunks begin, and the loss that steers how many there are."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdna.layers.execution import Execution
from jaxdna.layers.products import project


class _UnitProjection(nn.Module):
    execution: Execution

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", lambda _, width: jnp.eye(width), x.shape[-1])
        y = project(x, kernel, self.execution, precise=True)
        return y * jax.lax.rsqrt(jnp.maximum(jnp.sum(y * y, axis=-1, keepdims=True), 1e-24))


class BoundaryRouter(nn.Module):
    """The probability that a chunk begins: how unlike its predecessor a position is. In float32."""

    execution: Execution

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch length width"], is_first: Bool[Array, "batch length"]
    ) -> Float[Array, "batch length"]:
        query, key = (_UnitProjection(self.execution, name=name)(x) for name in ("query", "key"))
        similarity = jnp.sum(query[:, :-1] * key[:, 1:] + query[:, 1:] * key[:, :-1], axis=-1) / 2
        probability = jnp.pad(jnp.clip((1 - similarity) / 2, 0, 1), [(0, 0), (1, 0)])
        return jnp.where(is_first, 1, probability)


def ratio_loss(density: Array, mean_probability: Array, compression: float) -> Array:
    """1 when one position in `compression` is a boundary. Only the probability has a gradient."""
    agreement = (compression - 1) * density * mean_probability + (1 - density) * (1 - mean_probability)
    return compression / (compression - 1) * agreement
