"""The bidirectional scan in Triton: every launch covers both directions, and nothing is flipped."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import triton
from jaxtyping import Array

from jaxdna_kernels.recurrence import split, states_entering
from jaxdna_kernels.segments import PADDING
from jaxdna_kernels.ssd import triton_scan_kernels as kernels
from jaxdna_kernels.ssd.chunks import Factors, factors
from jaxdna_kernels.ssd.tiles import tiles
from jaxdna_kernels.triton_launch import launch

Shape = jax.ShapeDtypeStruct


def scan(x: Array, step: Array, rate: Array, b: Array, c: Array, skip: Array, runs: Array) -> Array:
    runs = split(runs, 1, tiles("scan", x.dtype)["chunk"], PADDING)
    heads = x.reshape(*step.shape, -1)
    y = _scan(_widen(heads), _widen(b), _widen(c), skip, factors(step, rate, runs), runs)
    return y[..., : heads.shape[-1]].reshape(x.shape)


def _widen(array: Array) -> Array:
    """Triton's tiles are powers of two, and its dots need at least 16."""
    extra = max(16, triton.next_power_of_2(array.shape[-1])) - array.shape[-1]
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, extra)])


def _sizes(x: Array, b: Array, chunk: int) -> dict[str, Any]:
    return {"HEADS": x.shape[3], "P": x.shape[4], "N": b.shape[3], "CHUNK": chunk}


def _states(x: Array, b: Array, leaving: Array, carry: Array, transposed: bool) -> Array:
    """The state that enters each chunk.

    A program walks the chunks in turn. When that leaves the card idle, as one long row does, the
    rows are cut into spans, and an associative scan carries the states from span to span.
    """
    _, batch, chunks, heads, chunk = leaving.shape
    walkers = 2 * batch * heads
    span = triton.cdiv(chunks, max(1, tiles("scan", x.dtype)["programs"] // walkers))
    spans = triton.cdiv(chunks, span)

    def walk(span_states: Array, count: int, dtype: jnp.dtype, summarise: bool) -> Array:
        return launch(
            kernels.chunk_states,
            grid=[walkers * spans],
            inputs=[x, b, leaving, carry, span_states],
            integers=[batch, x.shape[2], span],
            outputs=[Shape((2, batch, count, heads, x.shape[4], b.shape[3]), dtype)],
            TRANSPOSED=transposed,
            SUMMARISE=summarise,
            RESUME=spans > 1 and not summarise,
            **_sizes(x, b, chunk),
            **tiles("chunk_states", x.dtype),
        )[0]

    span_states = carry  # Unread where there is one span.
    if spans > 1:
        added = walk(carry, spans, jnp.dtype("float32"), summarise=True)
        kept = split(carry, 2, span, fill=1).prod(axis=3)[..., None, None]
        span_states = jnp.stack(
            [states_entering(kept[d], added[d], axis=1, reverse=bool(d) != transposed) for d in (0, 1)]
        )
    return walk(span_states, chunks, x.dtype, summarise=False)


def _outputs(
    x: Array, b: Array, c: Array, skip: Array, states: Array, weights: Factors, runs: Array, transposed: bool
) -> Array:
    tile = tiles("chunk_outputs", x.dtype)
    return launch(
        kernels.chunk_outputs,
        grid=[2 * runs.size // tile["ROWS"]],
        inputs=[x, b, c, skip, states, weights.target_terms, weights.source_terms, weights.entering, runs],
        integers=x.shape[1:3],
        outputs=[Shape(x.shape, x.dtype)],
        TRANSPOSED=transposed,
        **_sizes(x, b, runs.shape[-1]),
        **tile,
    )[0]


def _pair_gradients(
    x: Array, dy: Array, b: Array, c: Array, weights: Factors, runs: Array
) -> tuple[Array, ...]:
    tile = tiles("pair_gradients", x.dtype)
    *blocks, heads, chunk = weights.entering.shape
    parts = chunk // tile["ROWS"]
    partial_sums = Shape((*blocks, heads, parts, chunk), jnp.float32)
    d_scores, d_targets, d_sources, d_skip = launch(
        kernels.pair_gradients,
        grid=[math.prod(blocks) * parts * parts],
        inputs=[x, dy, b, c, weights.target_terms, weights.source_terms, runs],
        integers=x.shape[1:3],
        outputs=[
            Shape((*blocks, chunk, chunk), x.dtype),
            partial_sums,
            partial_sums,
            Shape(weights.entering.shape, jnp.float32),
        ],
        **_sizes(x, b, chunk),
        **tile,
    )
    return d_scores, d_targets.sum(-2), d_sources.sum(-2), d_skip.sum((1, 2, 4))


def _projection_gradients(
    dy: Array,
    b: Array,
    c: Array,
    states: Array,
    entering: Array,
    d_scores: Array,
    runs: Array,
    transposed: bool,
) -> tuple[Array, Array]:
    tile = tiles("projection_gradients", dy.dtype)
    dc, d_entering = launch(
        kernels.projection_gradients,
        grid=[2 * runs.size // tile["ROWS"]],
        inputs=[dy, b, c, states, entering, d_scores, runs],
        integers=dy.shape[1:3],
        outputs=[Shape(c.shape, c.dtype), Shape(entering.shape, jnp.float32)],
        TRANSPOSED=transposed,
        **_sizes(dy, b, runs.shape[-1]),
        **tile,
    )
    return dc, d_entering


@jax.custom_vjp
def _scan(x: Array, b: Array, c: Array, skip: Array, weights: Factors, runs: Array) -> Array:
    return _forward(x, b, c, skip, weights, runs)[0]


def _forward(x: Array, b: Array, c: Array, skip: Array, weights: Factors, runs: Array) -> tuple[Array, tuple]:
    states = _states(x, b, weights.leaving, weights.carry, transposed=False)
    y = _outputs(x, b, c, skip, states, weights, runs, transposed=False)
    return y, (x, b, c, skip, weights, runs, states)


def _backward(saved: tuple, dy: Array) -> tuple:
    x, b, c, skip, weights, runs, states = saved
    mirrored = weights.mirrored()
    d_states = _states(dy, c, mirrored.leaving, mirrored.carry, transposed=True)
    dx = _outputs(dy, c, b, skip, d_states, mirrored, runs, transposed=True)
    d_scores, d_targets, d_sources, d_skip = _pair_gradients(x, dy, b, c, weights, runs)
    dc, d_entering = _projection_gradients(
        dy, b, c, states, weights.entering, d_scores, runs, transposed=False
    )
    db, d_leaving = _projection_gradients(x, c, b, d_states, weights.leaving, d_scores, runs, transposed=True)
    d_carry = jnp.sum(states.astype(jnp.float32) * d_states.astype(jnp.float32), axis=(-1, -2))
    return dx, db, dc, d_skip, Factors(d_targets, d_sources, d_entering, d_leaving, d_carry), None


_scan.defvjp(_forward, _backward)
