"""A moving average whose weight differs at every position, run in both directions."""

import functools

import chex
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdna_kernels.backends import Backend, GpuBackend, Kernel
from jaxdna_kernels.checking import Example
from jaxdna_kernels.moving_average import reference, tiled, xla
from jaxdna_kernels.segments import PADDING, number_runs


def bidirectional_moving_average(
    values: Float[Array, "batch length width"],
    weights: Float[Array, "batch length"],
    *,
    segment_ids: Int[Array, "batch length"] | None = None,
    backend: Backend = "auto",
) -> Float[Array, "batch length width"]:
    """The mean of `F = weight * value + (1 - weight) * F` run from zero from each end, in float32."""
    chex.assert_shape(values, (*weights.shape, None))
    runs, weights = number_runs(segment_ids, weights.shape), weights.astype(jnp.float32)
    added = jnp.where(runs[..., None] == PADDING, 0, weights[..., None] * values.astype(jnp.float32))
    continues = (
        jnp.stack([runs == jnp.roll(runs, shift, axis=1) for shift in (1, -1)]) & (runs != PADDING)[None]
    )
    kept = jnp.where(continues, 1 - weights[None], 0)
    return sum_of_scans(kept, added, backend=backend) / 2


def sum_of_scans(
    kept: Float[Array, "2 batch length"],
    added: Float[Array, "batch length width"],
    *,
    backend: Backend = "auto",
) -> Float[Array, "batch length width"]:
    """The sum of `state = kept * state + added` run forward with `kept[0]` and in reverse with `kept[1]`."""
    chosen = KERNEL.choose(backend)
    if chosen == "reference":
        return reference.sum_of_scans(kept, added)
    if chosen == "xla":
        return tiled.sum_of_scans(kept, added, xla.scan_tiles, xla.TILE)
    from jaxdna_kernels.moving_average import triton_kernel

    return tiled.sum_of_scans(kept, added, triton_kernel.scan_tiles, triton_kernel.TILE)


def example(dtype: jnp.dtype, length: int = 77, width: int = 24) -> Example:
    """Two rows: one of two sequences, and one with padding."""
    random, position = np.random.default_rng(0), np.arange(length)
    segment_ids = np.stack([position >= length // 5, np.where(position < 0.9 * length, 0, PADDING)])
    return Example(
        functools.partial(bidirectional_moving_average, segment_ids=jnp.asarray(segment_ids, jnp.int32)),
        (
            jnp.asarray(random.standard_normal((2, length, width)), dtype),
            jnp.asarray(random.uniform(0, 1, (2, length)) ** 8, jnp.float32),
        ),
    )


KERNEL = Kernel("moving_average", example, {"triton": GpuBackend(proven_on=("H100",))})
