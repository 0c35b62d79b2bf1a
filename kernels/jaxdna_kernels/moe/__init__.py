"""A dropless mixture of SwiGLU experts: every token reaches every expert that it chose."""

import importlib

import chex
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdna_kernels.backends import Backend, GpuBackend, Kernel
from jaxdna_kernels.checking import Example
from jaxdna_kernels.moe import pallas_limits
from jaxdna_kernels.pallas_support import PROVEN_ON

__all__ = ["KERNEL", "choose_backend", "mix_experts"]

_MODULES = {"reference": "reference", "xla": "xla", "triton": "triton_experts", "pallas": "pallas_experts"}


def mix_experts(
    x: Float[Array, "... width"],
    chosen: Int[Array, "... choices"],
    weights: Float[Array, "... choices"],
    gate_up: Float[Array, "experts width 2*hidden"],
    down: Float[Array, "experts hidden width"],
    *,
    backend: Backend = "auto",
) -> Float[Array, "... width"]:
    """The sum over each token's choices of `weight * (silu(x @ gate) * (x @ up)) @ down`.

    `gate_up` holds the gate's columns first, and has the type of `x`, as does `down`. A choice
    outside `range(experts)` goes nowhere and costs nothing: use -1 for padding.
    """
    experts, hidden, width = down.shape
    chex.assert_shape(gate_up, (experts, width, 2 * hidden))
    chex.assert_shape(x, (*chosen.shape[:-1], width))
    chex.assert_equal_shape([chosen, weights])
    chex.assert_type([gate_up, down], x.dtype)
    module_name = _MODULES[choose_backend(backend, x.dtype, chosen.size, width, hidden)]
    if x.size == 0:
        return x
    mix = importlib.import_module(f"{__name__}.{module_name}").mix
    chosen = chosen.reshape(-1, chosen.shape[-1]).astype(jnp.int32)
    weights = weights.reshape(chosen.shape).astype(jnp.float32)
    return mix(x.reshape(-1, width), chosen, weights, gate_up, down).reshape(x.shape)


def choose_backend(backend: Backend, dtype: jnp.dtype, rows: int, width: int, hidden: int) -> str:
    """The backend that `mix_experts` runs. There is a row for each choice of each token."""
    return pallas_limits.choose(KERNEL, backend, "triton", dtype, rows, width, hidden)


def _example(dtype: jnp.dtype) -> Example:
    random = np.random.default_rng(0)
    tokens, width, hidden, experts = 203, 256, 256, 4
    # The first expert fills more than one tile, the last stays empty, and the tail is padding.
    chosen = np.stack([np.zeros(tokens, np.int32), random.integers(1, experts - 1, tokens)], axis=1)
    chosen[-11:] = -1

    def call(x: Array, weights: Array, gate_up: Array, down: Array, backend: Backend) -> Array:
        return mix_experts(x, jnp.asarray(chosen), weights, gate_up, down, backend=backend)

    arrays = (
        jnp.asarray(random.standard_normal((tokens, width)), dtype),
        jnp.asarray(random.random(chosen.shape), jnp.float32),
        jnp.asarray(random.standard_normal((experts, width, 2 * hidden)) / width**0.5, dtype),
        jnp.asarray(random.standard_normal((experts, hidden, width)) / hidden**0.5, dtype),
    )
    return Example(call, arrays)


KERNEL = Kernel(
    "experts",
    _example,
    {"triton": GpuBackend(("H100",)), "pallas": GpuBackend(PROVEN_ON, pallas_limits.obstacle)},
)
