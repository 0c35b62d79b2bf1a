"""The convolution and the gated norm in XLA.

Their gradients are written out because XLA's CPU backend is several times slower on the pads and
broadcast reductions that differentiation gives. For the same reason short sums are matrix products.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.segments import PADDING
from jaxdna_kernels.xla_fusion import column_sums, row_sums, stored


def _shift(x: Array, offset: int) -> Array:
    """Row t gets row t + offset, or the nearest one. On a CPU this vectorises, and padding may not."""
    return x.at[jnp.arange(len(x)) + offset].get(mode="clip", wrap_negative_indices=False) if offset else x


def _silu_gradient(x: Array, cotangent: Array) -> Array:
    # Ending on a division stops XLA from repeating this inside each of its consumers.
    decay = jnp.exp(jnp.minimum(-x, 30))
    return cotangent * (1 + decay + x * decay) / jnp.square(1 + decay)


def conv(x: Array, kernel: Array, bias: Array, runs: Array) -> Array:
    rows, runs = x.reshape(runs.size, -1), stored(runs.reshape(-1, 1))
    return jnp.stack([_conv(rows, kernel[d], bias[d], runs, bool(d)).reshape(x.shape) for d in (0, 1)])


def _tapped(x: Array, kernel: Array, runs: Array, reverse: bool) -> list[Array]:
    """The rows that each tap meets, with zeros where it leaves a sequence."""
    reach = len(kernel) - 1
    padded = jnp.pad(runs, [(reach, reach), (0, 0)], constant_values=PADDING)
    tapped = []
    for lag in range(reach, -1, -1):
        offset = lag if reverse else -lag
        inside = (padded[reach + offset :][: len(runs)] == runs) & (runs != PADDING)
        tapped.append(jnp.where(inside, _shift(x, offset).astype(jnp.float32), 0))
    return tapped


def _filter(x: Array, kernel: Array, bias: Array, runs: Array, reverse: bool) -> Array:
    # A loop over layers would slice the weights anew for each element, which keeps a CPU from vectorising.
    kernel, bias = stored((kernel, bias))
    total = jnp.where(runs == PADDING, 0, bias[None])
    for tap, rows in zip(kernel, _tapped(x, kernel, runs, reverse), strict=True):
        total += rows * tap[None]
    return total


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def _conv(x: Array, kernel: Array, bias: Array, runs: Array, reverse: bool) -> Array:
    total = _filter(x, kernel, bias, runs, reverse)
    return (total / (1 + jnp.exp(-total))).astype(x.dtype)


def _conv_backward(reverse: bool, saved: tuple, cotangent: Array) -> tuple:
    # A loop over layers would otherwise slice the saved rows anew for each element.
    x, kernel, bias, runs = stored(saved)
    d_total = _silu_gradient(
        _filter(x, kernel, bias, runs, reverse), jnp.where(runs == PADDING, 0, cotangent).astype(jnp.float32)
    )
    d_total = stored(d_total)
    *d_kernel, d_bias = column_sums(
        [*(d_total * rows for rows in _tapped(x, kernel, runs, reverse)), d_total]
    )
    dx = _filter(d_total, kernel, jnp.zeros_like(kernel[0]), runs, not reverse)
    return dx.astype(x.dtype), jnp.stack(d_kernel), d_bias, None


_conv.defvjp(lambda *arguments: (_conv(*arguments), arguments[:4]), _conv_backward)


def norm(y: Array, gate: Array, scale: Array, epsilon: float) -> Array:
    forward, reverse, rows = (x.reshape(-1, x.shape[-1]) for x in (*jnp.unstack(y), gate))
    return _norm((forward, reverse), rows, stored(scale / 2), epsilon).reshape(gate.shape)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _norm(ys: tuple[Array, Array], gate: Array, scale: Array, epsilon: float) -> Array:
    return _norm_forward(ys, gate, scale, epsilon)[0]


def _widen(ys: tuple[Array, Array], gate: Array) -> tuple[list[Array], Array, Array]:
    logit = gate.astype(jnp.float32)
    # This spelling of SiLU is the one that the CPU backend fuses without a full-size temporary.
    half = logit / 2
    return [y.astype(jnp.float32) for y in ys], logit, half + half * jnp.tanh(half)


def _norm_forward(ys: tuple[Array, Array], gate: Array, scale: Array, epsilon: float) -> tuple[Array, tuple]:
    wide, _, opening = _widen(ys, gate)
    inverse = [jax.lax.rsqrt(row_sums(jnp.square(y * opening)) / y.shape[-1] + epsilon) for y in wide]
    out = opening * (wide[0] * inverse[0] * scale[:1] + wide[1] * inverse[1] * scale[1:])
    return out.astype(gate.dtype), (ys, gate, scale, inverse)


def _norm_backward(epsilon: float, saved: tuple, cotangent: Array) -> tuple:
    ys, gate, scale, inverse = stored(saved)
    wide, logit, opening = _widen(ys, gate)
    cotangent = cotangent.astype(jnp.float32)
    d_gated, scale_terms = [], []
    for d, y in enumerate(wide):
        product = cotangent * opening * y
        along = row_sums(product, scale[d]) * inverse[d] ** 3 / y.shape[-1]
        d_gated.append(cotangent * scale[d, None] * inverse[d] - y * opening * along)
        scale_terms.append(product * inverse[d])
    d_gate = _silu_gradient(logit, d_gated[0] * wide[0] + d_gated[1] * wide[1])
    return (
        tuple((d * opening).astype(gate.dtype) for d in d_gated),
        d_gate.astype(gate.dtype),
        jnp.stack(column_sums(scale_terms)),
    )


_norm.defvjp(_norm_forward, _norm_backward)
