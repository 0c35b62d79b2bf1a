"""The norm in XLA, which keeps nothing as large as the stream but the stream for the backward pass."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.backends import gpu
from jaxdna_kernels.norm import reference
from jaxdna_kernels.xla_fusion import row_sums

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


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _by_products(x: Array, scale: Array, bias: Array | None, epsilon: float) -> Array:
    """On a CPU, the reductions in the definition's gradient take two to four times as long."""
    scaled = _standardise(x, bias is not None, epsilon)[0] * scale[None]
    return scaled if bias is None else scaled + bias[None]


def _standardise(x: Array, centre: bool, epsilon: float) -> tuple[Array, Array]:
    """Rows of unit size, and the factor that gave each that size."""
    x = x - row_sums(x) / x.shape[1] if centre else x
    factor = jax.lax.rsqrt(row_sums(jnp.square(x)) / x.shape[1] + epsilon)
    return x * factor, factor


@_by_products.defjvp
def _tangent(epsilon: float, operands: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x, scale, bias), (d_x, d_scale, d_bias) = operands, tangents
    unit, factor = _standardise(x, bias is not None, epsilon)
    d_unit = d_x * factor

    def scaled_mean(rows: Array) -> Array:
        # Spread by a product too, so that its transpose is one.
        return row_sums(rows) @ (scale / len(scale))[None]

    d_y = d_unit * scale[None] + unit * (d_scale[None] - scaled_mean(unit * d_unit))
    if bias is not None:
        d_y += d_bias[None] - scaled_mean(d_unit)
    return _by_products(x, scale, bias, epsilon), d_y
