"""Flash attention in plain XLA.

One tile of scores exists at a time, and the backward pass computes it again, so memory is linear
in the length and the work follows the windows and the segments.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.attention.xla_tiles import (
    Arrays,
    Span,
    Tiling,
    fold_key_tiles,
    fold_query_blocks,
    map_rows,
)
from jaxdna_kernels.backends import gpu
from jaxdna_kernels.xla_fusion import row_sums, stored

_SMALL_HEAD, _FEW_KEYS = 32, 128


@functools.partial(jax.custom_vjp, nondiff_argnums=(5, 6))
def attend(
    q: Array, k: Array, v: Array, start: Array, stop: Array, radii: tuple[int, ...], scale: float
) -> Array:
    return _forward(q, k, v, start, stop, radii, scale)[0]


def _forward(
    q: Array, k: Array, v: Array, start: Array, stop: Array, radii: tuple[int, ...], scale: float
) -> tuple[Array, Arrays]:
    position = jnp.arange(q.shape[1])[None, :, None, None]
    radius = jnp.array(radii)[None, None, :, None]
    low = jnp.maximum(start[:, :, None, None], position - radius)
    high = jnp.minimum(stop[:, :, None, None], position + radius + 1)
    empty = jnp.zeros_like(v), jnp.zeros_like(low, jnp.float32)
    out, log_total = map_rows(functools.partial(_outputs, scale), radii, (q, k, v, low, high), empty)
    return out, (q, k, v, low, high, log_total, out)


def _backward(radii: tuple[int, ...], scale: float, saved: Arrays, d_out: Array) -> tuple[Array | None, ...]:
    *inputs, out = saved
    mean = row_sums(out.astype(jnp.float32) * d_out.astype(jnp.float32))
    empty = tuple(map(jnp.zeros_like, inputs[:3]))
    return *map_rows(functools.partial(_gradients, scale), radii, (*inputs, mean, d_out), empty), None, None


attend.defvjp(_forward, _backward)


def _dot(subscripts: str, a: Array, b: Array, dtype: jnp.dtype) -> Array:
    # XLA's CPU backend cannot multiply every shape of bfloat16 into float32.
    a, b = (x.astype(dtype if gpu() else jnp.float32) for x in (a, b))
    return jnp.einsum(subscripts, a, b, precision="highest", preferred_element_type=jnp.float32)


def _pairs(left: Array, right: Array) -> Array:
    """The product of each row of `left` with each row of `right`."""
    _, keys, channels = right.shape
    if gpu() or channels > _SMALL_HEAD or keys > _FEW_KEYS:
        return _dot("rid,rjd->rij", left, right, right.dtype)
    # One core would take such small matmuls in turn. Written out, they join the next pass, on all cores.
    left, right = left.astype(jnp.float32), stored(right.astype(jnp.float32).mT)
    return functools.reduce(jnp.add, (left[:, :, c, None] * right[:, None, c] for c in range(channels)))


def _scores(queries: Array, keys: Array, visible: Array | None) -> Array:
    """Unscaled, so that an interior tile is the product as it stands."""
    scores = _pairs(queries, keys)
    return scores if visible is None else jnp.where(visible, scores, -jnp.inf)


def _outputs(scale: float, tiling: Tiling, q: Array, k: Array, v: Array, low: Array, high: Array) -> Arrays:
    """The outputs of some rows, and the logarithm of each softmax's denominator."""

    def visit_block(block: Span, results: Arrays) -> Arrays:
        queries = block.read(q)

        def visit_tile(tile: Span, visible: Array | None, sums: Arrays) -> Arrays:
            old_peak, total, mixed = sums
            scores = _scores(queries, tile.read(k), visible)
            peak = jnp.maximum(old_peak, scale * scores.max(axis=2, keepdims=True))
            weights, shrink = jnp.exp(scale * scores - peak), jnp.exp(old_peak - peak)
            total = shrink * total + weights.sum(axis=2, keepdims=True)
            return peak, total, shrink * mixed + _dot("rij,rjd->rid", weights, tile.read(v), v.dtype)

        zeros = jnp.zeros_like(block.read(low), jnp.float32)
        # A finite peak keeps a query that has seen nothing yet from computing inf - inf.
        nothing = zeros - 1e30, zeros, jnp.zeros_like(block.read(v), jnp.float32)
        peak, total, mixed = fold_key_tiles(tiling, block, low, high, visit_tile, nothing)
        total = jnp.where(total > 0, total, 1.0)
        return block.write(results[0], mixed / total), block.write(results[1], peak + jnp.log(total))

    return fold_query_blocks(tiling, visit_block, (jnp.zeros_like(v), jnp.zeros_like(low, jnp.float32)))


def _gradients(scale: float, tiling: Tiling, *rows: Array) -> Arrays:
    """dq, dk and dv of some rows."""
    q, k, v, low, high, log_total, mean, d_out = rows
    dot = functools.partial(_dot, dtype=q.dtype)
    # XLA's CPU products are slow when the left factor is transposed, so dk and dv are summed as transposes.
    # Without the barriers, XLA undoes that whenever the loops have one step.
    q_t, d_out_t = jax.lax.optimization_barrier((q.mT, d_out.mT))

    def visit_block(block: Span, gradients: Arrays) -> Arrays:
        queries, d_outs, log_totals, means = map(block.read, (q, d_out, log_total, mean))
        queries_t, d_outs_t = block.read(q_t, axis=2), block.read(d_out_t, axis=2)

        def visit_tile(tile: Span, visible: Array | None, sums: Arrays) -> Arrays:
            d_queries, dk_t, dv_t = sums
            keys = tile.read(k)
            weights = jnp.exp(scale * _scores(queries, keys, visible) - log_totals)
            d_scores = scale * weights * (_pairs(d_outs, tile.read(v)) - means)
            return (
                d_queries + dot("rij,rjd->rid", d_scores, keys),
                tile.add(dk_t, dot("rdi,rij->rdj", queries_t, d_scores), axis=2),
                tile.add(dv_t, dot("rdi,rij->rdj", d_outs_t, weights), axis=2),
            )

        dq, dk_t, dv_t = gradients
        sums = jnp.zeros_like(queries, jnp.float32), dk_t, dv_t
        d_queries, dk_t, dv_t = fold_key_tiles(tiling, block, low, high, visit_tile, sums)
        return block.write(dq, d_queries), dk_t, dv_t

    zeros = jnp.zeros_like(q), jnp.zeros_like(q_t, jnp.float32), jnp.zeros_like(d_out_t, jnp.float32)
    dq, dk_t, dv_t = fold_query_blocks(tiling, visit_block, zeros)
    return dq, *(x.mT for x in jax.lax.optimization_barrier((dk_t, dv_t)))
