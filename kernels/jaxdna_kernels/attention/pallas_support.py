"""Where the Pallas backend runs, and where it is the fastest. This imports nothing of Pallas."""

import os

import jax
import jax.numpy as jnp

from jaxdna_kernels.backends import gpu

AMPERE, HOPPER = 80, 90
PROVEN_ON = ("H100",)
HEAD_SIZES = (32, 64, 128, 192, 256)
"""Other sizes of keys and values are padded to the next of these."""


def interpreting() -> bool:
    """Whether the Hopper kernels run in Pallas's interpreter, on the CPU."""
    return os.environ.get("JAXDNA_PALLAS_INTERPRET") == "1"


def obstacle() -> str | None:
    """Why the backend cannot run on this machine, or None when it can."""
    needed = (0, 12, 2) if interpreting() else (0, 11, 2)
    if jax.__version_info__ < needed:
        return f"it needs jax {'.'.join(map(str, needed))} or newer, and this is {jax.__version__}"
    if interpreting():
        return None
    card = gpu()
    if card is None:
        return "it needs an NVIDIA GPU"
    if card.compute_capability not in (AMPERE, HOPPER):
        return f"it needs compute capability 8.0 or 9.0, as on an A100 or H100, and this is {card.kind}"
    return None


def operand_obstacle(dtype: jnp.dtype, head_size: int) -> str | None:
    """Why the backend cannot take such arrays. `head_size` is the larger of the keys' and the values'."""
    if dtype not in (jnp.bfloat16, jnp.float16):
        return f"it takes bfloat16 or float16, not {jnp.dtype(dtype).name}"
    if head_size > HEAD_SIZES[-1]:
        return f"it takes head sizes up to {HEAD_SIZES[-1]}, not {head_size}"
    return None


def is_fastest(dtype: jnp.dtype, head_size: int) -> bool:
    """Whether this backend has run on the card at hand, and measured faster than Triton there."""
    card = gpu()
    if card is None or obstacle() or operand_obstacle(dtype, head_size):
        return False
    # At the smallest size Triton's backward pass is the faster.
    return head_size > HEAD_SIZES[0] and any(name in card.kind for name in PROVEN_ON)
