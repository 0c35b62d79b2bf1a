"""What the Pallas backend takes, and where it is the fastest. This imports nothing of Pallas."""

import jax.numpy as jnp

from jaxdna_kernels import pallas_support

HEAD_SIZES = (32, 64, 128, 192, 256)
"""Other sizes of keys and values are padded to the next of these."""


def operand_obstacle(dtype: jnp.dtype, head_size: int) -> str | None:
    """Why the backend cannot take such arrays. `head_size` is the larger of the keys' and the values'."""
    if head_size > HEAD_SIZES[-1]:
        return f"it takes head sizes up to {HEAD_SIZES[-1]}, not {head_size}"
    return pallas_support.type_obstacle(dtype)


def is_fastest(dtype: jnp.dtype, head_size: int) -> bool:
    # At the smallest size Triton's backward pass is the faster.
    return head_size > HEAD_SIZES[0] and pallas_support.is_proven() and not operand_obstacle(dtype, head_size)
