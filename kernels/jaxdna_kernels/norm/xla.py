"""The norm in XLA, which keeps nothing as large as the stream but the stream for the backward pass."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.backends import gpu
from jaxdna_kernels.norm import reference
from jaxdna_kernels.xla_fusion import column_sums, row_sums

_recomputed = jax.checkpoint(reference.normalise, prevent_cse=False, static_argnums=3)


def normalise(x: Array, scale: Array, bias: Array | None, epsilon: float) -> Array:
    """In float32."""
    if gpu():
        return _recomputed(x, scale, bias, epsilon)
    rows = x.astype(jnp.float32).reshape(-1, x.shape[-1])
    return _by_products(rows, scale, bias, epsilon).reshape(x.shape)


def add_and_normalise(
    stream: Array, added: Array | None, scale: Array, bias: Array | None, epsilon: float, dtype: jnp.dtype
) -> tuple[Array, Array]:
    stream = stream if added is None else stream + added.astype(stream.dtype)
    return stream, normalise(stream, scale, bias, epsilon).astype(dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _by_products(x: Array, scale: Array, bias: Array | None, epsilon: float) -> Array:
    """On a CPU, the reductions that differentiation gives take two to four times as long."""
    return _forward(x, scale, bias, epsilon)[0]


def _forward(x: Array, scale: Array, bias: Array | None, epsilon: float) -> tuple[Array, tuple]:
    mean = 0.0 if bias is None else row_sums(x) / len(scale)
    factor = jax.lax.rsqrt(row_sums(jnp.square(x - mean)) / len(scale) + epsilon)
    scaled = (x - mean) * factor * scale[None]
    return scaled if bias is None else scaled + bias[None], (x, scale, bias, mean, factor)


def _backward(epsilon: float, saved: tuple, d_y: Array) -> tuple[Array, Array, Array | None]:
    x, scale, bias, mean, factor = saved
    unit, shares = (x - mean) * factor, scale / len(scale)
    along = d_y * unit
    d_unit = d_y * scale[None] - unit * row_sums(along, shares)
    if bias is None:
        return factor * d_unit, column_sums(along), None
    return factor * (d_unit - row_sums(d_y, shares)), column_sums(along), column_sums(d_y)


_by_products.defvjp(_forward, _backward)
