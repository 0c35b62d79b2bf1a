"""Groove Fusion: convolutions of several sizes over the embedded tokens, computed as look-ups."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdna.layers.execution import Execution
from jaxdna.layers.products import project
from jaxdna_kernels.activations import exact_gelu
from jaxdna_kernels.backends import gpu
from jaxdna_kernels.xla_fusion import stored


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
        tap_tables = jnp.matmul(tables, kernel, precision="highest")
        padded = jnp.pad(ids, ((0, 0), (self.size // 2, self.size // 2)), constant_values=-1)
        neighbours = [padded[:, tap : tap + ids.shape[1]] for tap in range(self.size)]
        add_rows = _multiply_rows if gpu() else _gather_rows
        return add_rows(self.execution, tap_tables, neighbours) + bias[None, None]


def _multiply_rows(execution: Execution, tables: Array, ids: list[Array]) -> Array:
    """The sum of `tables[tap, ids[tap]]`, in which an id outside the table adds nothing."""
    _, vocabulary, width = tables.shape
    chosen = nn.one_hot(jnp.stack(ids, axis=-1), vocabulary).reshape(*ids[0].shape, -1)
    return project(chosen, tables.reshape(-1, width), execution).astype(jnp.float32)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _gather_rows(execution: Execution, tables: Array, ids: list[Array]) -> Array:
    """The same, three times as fast on a CPU. Its gradient is still the product's."""
    with_zeros = stored(jnp.pad(tables, ((0, 0), (1, 1), (0, 0))))
    rows = (table.at[own + 1].get(mode="clip") for table, own in zip(with_zeros, stored(ids), strict=True))
    return functools.reduce(jnp.add, rows)


@_gather_rows.defjvp
def _tangent(execution: Execution, operands: tuple, tangents: tuple) -> tuple[Array, Array]:
    return stored(_gather_rows(execution, *operands)), _multiply_rows(execution, tangents[0], operands[1])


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
