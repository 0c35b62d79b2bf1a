"""The activations of gated layers."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array

Activation = Literal["silu", "gelu"]


def exact_gelu(x: Array) -> Array:
    """Through erf, which XLA keeps as one operation; it expands `jax.nn.gelu`'s erfc into several passes."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {"silu": jax.nn.silu, "gelu": exact_gelu}
