"""What Hopper's grouped matmuls take, and where they are the fastest. This imports nothing of Pallas."""

import jax.numpy as jnp

from jaxdna_kernels import pallas_support
from jaxdna_kernels.backends import Backend, BackendError, Kernel

SIZE_MULTIPLE = 256
FEWEST_ROWS = 4096
"""Fewer rows leave little to save, and each shape takes seconds to compile."""


def obstacle() -> str | None:
    return pallas_support.obstacle((pallas_support.HOPPER,))


def operand_obstacle(dtype: jnp.dtype, width: int, hidden: int) -> str | None:
    if width % SIZE_MULTIPLE or hidden % SIZE_MULTIPLE:
        return f"it takes widths that are multiples of {SIZE_MULTIPLE}, not {width} and {hidden}"
    return pallas_support.type_obstacle(dtype)


def choose(
    kernel: Kernel, backend: Backend, otherwise: str, dtype: jnp.dtype, rows: int, width: int, hidden: int
) -> str:
    """`kernel.choose`, where `auto` takes Pallas if that is the fastest, and `otherwise` on other cards."""
    unfit = operand_obstacle(dtype, width, hidden)
    fastest = rows >= FEWEST_ROWS and pallas_support.is_proven() and not unfit
    chosen = kernel.choose(backend, "pallas" if fastest else otherwise)
    if chosen == "pallas" and unfit:
        raise BackendError(f"{kernel.name} cannot use the pallas backend: {unfit}")
    return chosen
