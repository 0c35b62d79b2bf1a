"""Projections: float32 parameters, applied in the compute type."""

import itertools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdna.layers.execution import Execution
from jaxdna.layers.products import project, project_each


def uniform(bound: float) -> Callable[..., Array]:
    """An initialiser between `-bound` and `bound`."""
    return lambda key, shape: jax.random.uniform(key, shape, minval=-bound, maxval=bound)


class Matrix(nn.Module):
    """The `kernel` of a `Linear`, for a layer that applies it in its own way."""

    std: float = 0.02

    @nn.compact
    def __call__(self, rows: int, columns: int) -> Float[Array, "i o"]:
        return self.param("kernel", nn.initializers.normal(self.std), (rows, columns))


class Linear(nn.Module):
    """A projection without bias, whose `kernel` is (in, out)."""

    features: int
    execution: Execution
    std: float = 0.02
    precise: bool = False
    """Whether it is applied in float32 whatever the compute type, as routers and logits are."""

    @nn.compact
    def __call__(self, x: Float[Array, "... i"]) -> Float[Array, "... o"]:
        kernel = self.param("kernel", nn.initializers.normal(self.std), (x.shape[-1], self.features))
        return project(x, kernel, self.execution, self.precise)


class SplitLinear(nn.Module):
    """One `kernel` with several outputs. Cutting the weights saves copying the activations."""

    sizes: tuple[int, ...]
    execution: Execution
    std: float = 0.02

    @nn.compact
    def __call__(self, x: Float[Array, "... i"]) -> list[Array]:
        kernel = self.param("kernel", nn.initializers.normal(self.std), (x.shape[-1], sum(self.sizes)))
        parts = jnp.split(kernel, list(itertools.accumulate(self.sizes[:-1])), axis=1)
        return project_each(x, parts, self.execution)


class Affine(nn.Module):
    """A projection that starts at zero, with a bias that does not. Returns float32."""

    execution: Execution

    @nn.compact
    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        width = x.shape[-1]
        kernel = self.param("kernel", nn.initializers.zeros, (width, width))
        bias = self.param("bias", uniform(width**-0.5), (width,))
        return project(x, kernel, self.execution).astype(jnp.float32) + jnp.broadcast_to(bias, x.shape)


class Embedding(nn.Module):
    """A float32 table of `vocabulary` rows, named `embedding`."""

    vocabulary: int
    width: int
    std: float = 0.02
    execution: Execution = Execution(dtype="float32")

    @nn.compact
    def __call__(self, ids: Array) -> Float[Array, "... width"]:
        table = self.param("embedding", nn.initializers.normal(self.std), (self.vocabulary, self.width))
        # With so few ids a look-up's gradient is a scatter that serialises; a product's is a matmul.
        return project(nn.one_hot(ids, self.vocabulary), table, self.execution, precise=True)
