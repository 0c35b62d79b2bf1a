"""Mamba-2's state-space scan in both directions, alone or with its convolution and gated norm.

A leading axis of 2 holds the forward and the reverse direction, both in the input's order.
"""

import functools
import importlib
from types import ModuleType
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdna_kernels.backends import Backend, GpuBackend, Kernel
from jaxdna_kernels.checking import Example
from jaxdna_kernels.segments import PADDING, number_runs

MAX_TAPS = 4


class MambaWeights(NamedTuple):
    """Each direction's own parameters, in float32. `channels` are those of x, then b, then c."""

    conv_kernel: Float[Array, "2 taps channels"]
    """The last tap meets the current position."""
    conv_bias: Float[Array, "2 channels"]
    step_bias: Float[Array, "2 heads"]
    log_decay_rate: Float[Array, "2 heads"]
    skip: Float[Array, "2 heads"]
    scale: Float[Array, "2 width"]


def bidirectional_ssd(
    x: Float[Array, "2 batch length heads head_width"],
    step: Float[Array, "2 batch length heads"],
    rate: Float[Array, "2 heads"],
    b: Float[Array, "2 batch length state"],
    c: Float[Array, "2 batch length state"],
    skip: Float[Array, "2 heads"],
    *,
    segment_ids: Int[Array, "batch length"] | None = None,
    backend: Backend = "auto",
) -> Float[Array, "2 batch length heads head_width"]:
    """`state = exp(step * rate) * state + step * outer(x, b)` and `y = state @ c + skip * x`.

    `step` is positive and `rate` negative. They and `skip` are float32, as the state is.
    """
    chex.assert_shape(step, x.shape[:4])
    chex.assert_shape([b, c], (*x.shape[:3], b.shape[-1]))
    chex.assert_shape([rate, skip], (2, x.shape[3]))
    chex.assert_type([step, rate, skip, b, c], [jnp.float32] * 3 + [x.dtype] * 2)
    runs = number_runs(segment_ids, x.shape[1:3])
    flat = x.reshape(*x.shape[:3], -1)
    if segment_ids is not None:
        # The backends count on zeros at padding, which is what the convolution gives them.
        flat, b, c = (jnp.where(runs[None, ..., None] == PADDING, 0, array) for array in (flat, b, c))
    return _implementation(backend).scan(flat, step, rate, b, c, skip, runs).reshape(x.shape)


def bidirectional_mamba(
    gate: Float[Array, "batch length width"],
    x: Float[Array, "batch length width"],
    bc: Float[Array, "batch length twice_state"],
    step_logits: Float[Array, "batch length heads"],
    weights: MambaWeights,
    *,
    segment_ids: Int[Array, "batch length"] | None = None,
    epsilon: float = 1e-5,
    backend: Backend = "auto",
) -> Float[Array, "batch length width"]:
    """All of a BiMamba-2 layer between its two projections: the mean of the two directions."""
    batch, length, width = x.shape
    chex.assert_equal_shape([gate, x])
    chex.assert_equal_shape_prefix([x, bc, step_logits], 2)
    chex.assert_shape(weights.conv_kernel, (2, set(range(1, MAX_TAPS + 1)), width + bc.shape[-1]))
    chex.assert_type([gate, bc, *weights], [x.dtype] * 2 + [jnp.float32] * len(weights))
    stages, runs = _implementation(backend), number_runs(segment_ids, (batch, length))

    x = stages.conv(x, weights.conv_kernel[..., :width], weights.conv_bias[:, :width], runs)
    bc = stages.conv(bc, weights.conv_kernel[..., width:], weights.conv_bias[:, width:], runs)
    step = jax.nn.softplus(step_logits.astype(jnp.float32)[None] + weights.step_bias[:, None, None])
    b, c = jnp.split(bc, 2, axis=-1)
    rate = -jnp.exp(weights.log_decay_rate)
    y = stages.scan(x, step, rate, b, c, weights.skip, runs)
    return stages.norm(y, gate, weights.scale, epsilon)


def _implementation(backend: Backend) -> ModuleType:
    chosen = KERNEL.choose(backend)
    return importlib.import_module(f"{__name__}.{'triton_backend' if chosen == 'triton' else chosen}")


def example(
    dtype: jnp.dtype, length: int = 301, heads: int = 2, head_width: int = 64, state: int = 128
) -> Example:
    """Two rows: one of two sequences, and one with padding."""
    random = np.random.default_rng(0)
    width, channels = heads * head_width, heads * head_width + 2 * state
    inputs = [random.standard_normal((2, length, size)) for size in (width, width, 2 * state, heads)]
    weights = [
        *(random.uniform(-0.5, 0.5, shape) for shape in [(2, MAX_TAPS, channels), (2, channels)]),
        random.uniform(-5, -2, (2, heads)),
        random.uniform(-1, 2, (2, heads)),
        *(random.uniform(0.5, 1.5, (2, size)) for size in (heads, width)),
    ]
    position = np.arange(length)
    segment_ids = np.stack([position >= length // 5, np.where(position < 0.9 * length, 0, PADDING)])
    mix = functools.partial(bidirectional_mamba, segment_ids=jnp.asarray(segment_ids, jnp.int32))

    def call(
        gate: Array, x: Array, bc: Array, step_logits: Array, *weights: Array, backend: Backend
    ) -> Array:
        return mix(gate, x, bc, step_logits, MambaWeights(*weights), backend=backend)

    arrays = [jnp.asarray(x, dtype) for x in inputs] + [jnp.asarray(w, jnp.float32) for w in weights]
    return Example(call, tuple(arrays))


KERNEL = Kernel("ssd", example, {"triton": GpuBackend(proven_on=("H100",))})
