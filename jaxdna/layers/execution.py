"""How a model runs, as opposed to what it computes."""

from typing import Literal

import jax
import jax.numpy as jnp

from jaxdna.config import Config
from jaxdna_kernels.backends import Backend, gpu


class Execution(Config):
    """Precision, kernels and rematerialisation. None of these changes a result beyond rounding."""

    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type of matmuls and activations; `auto` is bfloat16 on a GPU and float32 on a CPU."""
    backend: Literal["auto", "reference", "xla", "triton"] = "auto"
    attention_backend: Backend | None = None
    """Overrides `backend` for attention alone."""
    remat: bool = False
    """Recompute each layer in the backward pass, keeping only its input."""
    unroll: bool = False
    """Compile each layer by itself instead of looping: slower to compile, faster to train."""

    @property
    def compute_dtype(self) -> jnp.dtype:
        if self.dtype == "auto":
            return jnp.dtype("bfloat16" if gpu() else "float32")
        return jnp.dtype(self.dtype)

    @property
    def precision(self) -> jax.lax.Precision | None:
        """float32 means IEEE dots, which a GPU does not give by default."""
        return jax.lax.Precision.HIGHEST if self.compute_dtype == jnp.float32 else None
