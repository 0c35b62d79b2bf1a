"""Keeping XLA from fusing a small computation into a large one."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.backends import gpu


def stored(table: Array) -> Array:
    """`table`, computed once instead of again for each element that reads it. Its last axis should be short.

    The CPU backend drops optimisation barriers before it fuses, but never fuses across a matmul.
    """
    if gpu():
        return jax.lax.optimization_barrier(table)
    return jnp.dot(table, jnp.eye(table.shape[-1], dtype=table.dtype), precision="highest")
