"""Bidirectional attention within two-sided windows and packed segments."""

import importlib
from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdna_kernels import pallas_support
from jaxdna_kernels.attention import pallas_limits
from jaxdna_kernels.attention.triton_tiles import LARGEST_HEAD, LARGEST_QUICK_FLOAT32_HEAD
from jaxdna_kernels.backends import Backend, GpuBackend, Kernel
from jaxdna_kernels.checking import Example
from jaxdna_kernels.segments import run_starts

__all__ = ["KERNEL", "Radius", "attention", "choose_backend", "visible_pairs"]

Radius = int | Sequence[int | None] | None

_MODULES = {"reference": "reference", "xla": "xla", "triton": "triton_flash", "pallas": "pallas"}


def attention(
    q: Float[Array, "batch length heads key"],
    k: Float[Array, "batch length heads key"],
    v: Float[Array, "batch length heads value"],
    *,
    segment_ids: Int[Array, "batch length"] | None = None,
    radius: Radius = None,
    scale: float | None = None,
    backend: Backend = "auto",
) -> Float[Array, "batch length heads value"]:
    """`softmax(scale * q k^T) v`, where query i sees the keys j of its segment with |i - j| <= radius.

    `radius` is one for all heads or one for each; None means no window. `scale` defaults to
    1 / sqrt(key size). The softmax is in float32, and outputs at padding are zero.
    """
    chex.assert_rank([q, k, v], 4)
    chex.assert_equal_shape([q, k])
    chex.assert_equal_shape_prefix([q, v], 3)
    chex.assert_type([k, v], q.dtype)
    batch, length, heads, key_size = q.shape
    radii = _radii(radius, heads, length)
    scale = key_size**-0.5 if scale is None else float(scale)
    if not scale > 0:
        raise ValueError(f"scale must be positive, not {scale}")
    chosen = choose_backend(backend, q.dtype, max(key_size, v.shape[3]))
    module = importlib.import_module(f"{__name__}.{_MODULES[chosen]}")
    if v.size == 0:
        return v
    return module.attend(q, k, v, *_key_ranges(segment_ids, batch, length), radii, scale)


def choose_backend(backend: Backend, dtype: jnp.dtype, head_size: int) -> str:
    """The backend that `attention` runs. `head_size` is the larger of the keys' and the values'."""
    if backend == "auto" and head_size > (
        LARGEST_QUICK_FLOAT32_HEAD if dtype == jnp.float32 else LARGEST_HEAD
    ):
        backend = "xla"
    return KERNEL.choose(backend, "pallas" if pallas_limits.is_fastest(dtype, head_size) else "triton")


def visible_pairs(length: int, heads: int, radius: Radius = None) -> int:
    """How many (query, key) pairs all heads score in one unpadded sequence."""
    radii = [min(r, length - 1) for r in _radii(radius, heads, length)]
    return sum(length * (2 * r + 1) - r * (r + 1) for r in radii)


def _radii(radius: Radius, heads: int, length: int) -> tuple[int, ...]:
    radii = tuple(radius) if isinstance(radius, Sequence) else (radius,) * heads
    if len(radii) != heads or any(r is not None and r < 0 for r in radii):
        raise ValueError(f"radius must be None or at least 0, once or for each of {heads} heads: {radius}")
    return tuple(length if r is None else min(int(r), length) for r in radii)


def _key_ranges(segment_ids: Array | None, batch: int, length: int) -> tuple[Array, Array]:
    """Each query's segment as a half-open range of keys, which is empty at padding."""
    if segment_ids is None:
        return jnp.zeros((batch, length), jnp.int32), jnp.full((batch, length), length, jnp.int32)
    chex.assert_shape(segment_ids, (batch, length))
    start = run_starts(segment_ids)
    stop = length - run_starts(segment_ids[:, ::-1])[:, ::-1]
    position = jax.lax.broadcasted_iota(jnp.int32, segment_ids.shape, 1)
    return jnp.where(segment_ids < 0, position, start), jnp.where(segment_ids < 0, position, stop)


def _example(dtype: jnp.dtype) -> Example:
    length = 333
    position = np.arange(length)
    segment_ids = np.stack([np.where(position < 290, 0, -1), np.digitize(position, [5, 70]) - 1])
    random = np.random.default_rng(0)
    arrays = (jnp.asarray(random.standard_normal((2, length, 2, 64)), dtype) for _ in "qkv")

    def call(q: Array, k: Array, v: Array, *, backend: Backend) -> Array:
        ids = jnp.asarray(segment_ids, jnp.int32)
        return attention(q, k, v, segment_ids=ids, radius=(40, None), backend=backend)

    return Example(call, tuple(arrays))


KERNEL = Kernel(
    "attention",
    _example,
    {
        "triton": GpuBackend(("H100",)),
        "pallas": GpuBackend(pallas_support.PROVEN_ON, pallas_support.obstacle),
    },
)
