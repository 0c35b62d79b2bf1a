"""Where Pallas kernels can run. This imports nothing of Pallas."""

import os

import jax
import jax.numpy as jnp

from jaxdna_kernels.backends import gpu

AMPERE, HOPPER = 80, 90
PROVEN_ON = ("H100",)
_CHIPS = {AMPERE: "8.0 (A100)", HOPPER: "9.0 (H100, H200)"}


def interpreting() -> bool:
    """Whether the Hopper kernels run in Pallas's interpreter, on the CPU."""
    return os.environ.get("JAXDNA_PALLAS_INTERPRET") == "1"


def obstacle(chips: tuple[int, ...] = (AMPERE, HOPPER)) -> str | None:
    """Why a kernel written for these chips cannot run on this machine, or None when it can."""
    needed = (0, 12, 2) if interpreting() else (0, 11, 2)
    if jax.__version_info__ < needed:
        return f"it needs jax {'.'.join(map(str, needed))} or newer, and this is {jax.__version__}"
    if interpreting():
        return None
    card = gpu()
    if card is None:
        return "it needs an NVIDIA GPU"
    if card.compute_capability not in chips:
        capabilities = " or ".join(_CHIPS[chip] for chip in chips)
        return f"it needs compute capability {capabilities}, and this is {card.kind}"
    return None


def type_obstacle(dtype: jnp.dtype) -> str | None:
    if dtype not in (jnp.bfloat16, jnp.float16):
        return f"it takes bfloat16 or float16, not {jnp.dtype(dtype).name}"
    return None


def is_proven() -> bool:
    """Whether the kernels can run here, and have been checked and timed on this kind of card."""
    card = gpu()
    return card is not None and obstacle() is None and any(name in card.kind for name in PROVEN_ON)
