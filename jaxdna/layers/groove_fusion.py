"""Groove Fusion: convolutions of several sizes over the embedded tokens, computed as look-ups."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdna.layers.execution import Execution
from jaxdna.layers.products import project
from jaxdna_kernels.activations import exact_gelu


class TokenConvolution(nn.Module):
    """A dense centred convolution of `table[ids]`, with zeros beyond the row's ends.

    Each tap times the table is a table with one row a token. Summing those rows is the same
    function at `vocabulary / width` of the cost.
    """

    size: int
    execution: Execution

    @nn.compact
    def __call__(
        self, ids: Int[Array, "batch length"], table: Float[Array, "vocabulary width"]
    ) -> Float[Array, "batch length width"]:
        vocabulary, width = table.shape
        kernel_init = nn.initializers.normal((self.size * width) ** -0.5)
        kernel = self.param("kernel", kernel_init, (self.size, width, width))
        bias = self.param("bias", nn.initializers.zeros, (width,))
        # With the taps as a batch on both sides, XLA need not transpose the kernel.
        tables = jnp.broadcast_to(table, (self.size, vocabulary, width))
        tap_tables = jnp.matmul(tables, kernel, precision="highest").reshape(-1, width)
        padded = jnp.pad(ids, ((0, 0), (self.size // 2, self.size // 2)), constant_values=-1)
        neighbours = jnp.stack([padded[:, tap : tap + ids.shape[1]] for tap in range(self.size)], axis=-1)
        chosen = nn.one_hot(neighbours, vocabulary).reshape(*ids.shape, -1)
        summed = project(chosen, tap_tables, self.execution)
        return summed.astype(jnp.float32) + bias[None, None]


class GrooveFusion(nn.Module):
    """The sum of GELU(convolution) over `sizes`. A negative id stands for a vector of zeros."""

    sizes: tuple[int, ...]
    execution: Execution

    @nn.compact
    def __call__(
        self, ids: Int[Array, "batch length"], table: Float[Array, "vocabulary width"]
    ) -> Float[Array, "batch length width"]:
        convolutions = [TokenConvolution(size, self.execution, name=f"conv_{size}") for size in self.sizes]
        return functools.reduce(jnp.add, (exact_gelu(convolve(ids, table)) for convolve in convolutions))
