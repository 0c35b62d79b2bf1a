"""Projections: float32 parameters, applied in the compute type."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdna.layers.execution import Execution


def project(x: Float[Array, "... i"], kernel: Float[Array, "i o"], execution: Execution) -> Array:
    dtype = execution.compute_dtype
    rows = x.astype(dtype).reshape(-1, x.shape[-1])
    product = jnp.dot(rows, kernel.astype(dtype), precision=execution.precision)
    return product.reshape(*x.shape[:-1], kernel.shape[-1])


class Linear(nn.Module):
    """A projection without bias, whose `kernel` is (in, out)."""

    features: int
    execution: Execution
    std: float = 0.02

    @nn.compact
    def __call__(self, x: Float[Array, "... i"]) -> Float[Array, "... o"]:
        kernel = self.param("kernel", nn.initializers.normal(self.std), (x.shape[-1], self.features))
        return project(x, kernel, self.execution)


class Embedding(nn.Module):
    """A float32 table of `vocabulary` rows, named `embedding`."""

    vocabulary: int
    width: int

    @nn.compact
    def __call__(self, ids: Array) -> Float[Array, "... width"]:
        table = self.param("embedding", nn.initializers.normal(0.02), (self.vocabulary, self.width))
        # With so few ids a look-up's gradient is a scatter that serialises; a product's is a matmul.
        return jnp.dot(nn.one_hot(ids, self.vocabulary, dtype=table.dtype), table, precision="highest")
