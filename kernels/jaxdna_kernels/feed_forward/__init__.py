"""The gated feed-forward layer: SwiGLU or GEGLU."""

import functools
import importlib

import chex
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdna_kernels.activations import Activation
from jaxdna_kernels.backends import Backend, GpuBackend, Kernel
from jaxdna_kernels.checking import Example
from jaxdna_kernels.moe import pallas_limits
from jaxdna_kernels.pallas_support import PROVEN_ON

__all__ = ["KERNEL", "Activation", "choose_backend", "gated_feed_forward"]


def gated_feed_forward(
    x: Float[Array, "... width"],
    gate: Float[Array, "width hidden"],
    up: Float[Array, "width hidden"],
    down: Float[Array, "hidden width"],
    *,
    activation: Activation = "silu",
    backend: Backend = "auto",
) -> Float[Array, "... width"]:
    """`(activation(x @ gate) * (x @ up)) @ down`. The matrices have the type of `x`."""
    hidden, width = down.shape
    chex.assert_shape([gate, up], (width, hidden))
    chex.assert_shape(x, (..., width))
    chex.assert_type([gate, up, down], x.dtype)
    rows = x.reshape(-1, width)
    chosen = choose_backend(backend, x.dtype, len(rows), width, hidden)
    if x.size == 0:
        return x
    module = importlib.import_module(f"{__name__}.{chosen}")
    return module.feed_forward(activation, rows, gate, up, down).reshape(x.shape)


def choose_backend(backend: Backend, dtype: jnp.dtype, rows: int, width: int, hidden: int) -> str:
    """The backend that `gated_feed_forward` runs."""
    return pallas_limits.choose(KERNEL, backend, "xla", dtype, rows, width, hidden)


def example(dtype: jnp.dtype, activation: Activation = "gelu", rows: int = 203) -> Example:
    random, size = np.random.default_rng(0), pallas_limits.SIZE_MULTIPLE
    arrays = random.standard_normal((rows, size)), *random.standard_normal((3, size, size)) / size**0.5
    call = functools.partial(gated_feed_forward, activation=activation)
    return Example(call, tuple(jnp.asarray(array, dtype) for array in arrays))


KERNEL = Kernel("feed-forward", example, {"pallas": GpuBackend(PROVEN_ON, pallas_limits.obstacle)})
