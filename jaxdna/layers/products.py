"""Multiplying rows by float32 weights, with gradients in the form that a GPU computes fastest."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdna.layers.execution import Execution
from jaxdna_kernels.backends import gpu

TILE_VALUES = 128 * 256
"""The part of a product that one of the card's multiprocessors takes."""
FEWEST_ROWS = 1024
BLOCKS = 128


def project(
    x: Float[Array, "... i"], kernel: Float[Array, "i o"], execution: Execution, precise: bool = False
) -> Array:
    """In the compute type or, if `precise`, in float32. Gradients are in the compute type either way."""
    multiply = _product_on_gpu if gpu() else _product
    rows = x.astype(jnp.float32 if precise else execution.compute_dtype).reshape(-1, x.shape[-1])
    return multiply(rows, kernel, execution.compute_dtype).reshape(*x.shape[:-1], kernel.shape[-1])


def project_each(x: Float[Array, "... i"], kernels: Sequence[Array], execution: Execution) -> list[Array]:
    """`project` by each of `kernels`."""
    rows, products = x.astype(execution.compute_dtype).reshape(-1, x.shape[-1]), []
    for kernel in kernels:
        # The copy costs nothing. It orders the sum of the gradients so that each matmul adds to the last.
        own, rows = rows, jnp.copy(rows)
        products.append(project(own, kernel, execution).reshape(*x.shape[:-1], kernel.shape[-1]))
    return products


def _matmul(left: Array, right: Array) -> Array:
    # float32 means IEEE products, which a GPU does not give by default.
    precision = "highest" if left.dtype == jnp.float32 else None
    return jnp.matmul(left, right.astype(left.dtype), precision=precision)


def _product(rows: Array, kernel: Array, gradient_type: jnp.dtype) -> Array:
    return _matmul(rows, kernel)


_product_on_gpu = jax.custom_jvp(_product, nondiff_argnums=(2,))


@_product_on_gpu.defjvp
def _tangent(dtype: jnp.dtype, operands: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    """A small kernel's gradient is too few tiles to fill the card, so it is summed over parts of the rows."""
    (rows, kernel), (d_rows, d_kernel) = operands, tangents
    parts = _parts(len(rows), *kernel.shape)
    product, pieces = _product_on_gpu(rows, kernel, dtype), rows.astype(dtype)
    if parts > 1:
        pieces, d_kernel = (
            pieces.reshape(parts, -1, len(kernel)),
            jnp.broadcast_to(d_kernel, (parts, *kernel.shape)),
        )
    tangent = _matmul(d_rows.astype(dtype), kernel) + _matmul(pieces, d_kernel).reshape(product.shape)
    return product, tangent.astype(product.dtype)


def _parts(rows: int, inputs: int, outputs: int) -> int:
    most = min(BLOCKS // math.ceil(max(inputs, 128) * max(outputs, 128) / TILE_VALUES), rows // FEWEST_ROWS)
    return max(parts for parts in range(1, max(most, 1) + 1) if rows % parts == 0)
