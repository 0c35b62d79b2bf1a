"""The chunked scan in XLA.

A loop walks spans of chunks, so that a span's decay matrices are the only ones alive. Within a
span the chunks run side by side, joined by an associative scan. Products are spelled so that no
large operand needs its last axis moved, which is slow on a CPU.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxdna_kernels.backends import gpu
from jaxdna_kernels.recurrence import delay, scan_order, split, states_entering
from jaxdna_kernels.segments import PADDING
from jaxdna_kernels.ssd.chunks import Factors, factors
from jaxdna_kernels.ssd.xla_pointwise import column_sums, row_sums

# A CPU wants a span to stay in its cache, and a GPU wants few steps.
CPU_SPAN_ELEMENTS, GPU_SPAN_ELEMENTS = 2**16, 2**25


class Chunks(NamedTuple):
    """One direction's inputs, or one span of them."""

    x: Float[Array, "batch chunks chunk width"]
    b: Float[Array, "batch chunks chunk state"]
    c: Float[Array, "batch chunks chunk state"]
    weights: Factors
    reaches: Float[Array, "batch chunks chunk chunk"]
    """1 where the scan carries a source, on the last axis, to a target."""


def scan(x: Array, step: Array, rate: Array, b: Array, c: Array, skip: Array, runs: Array) -> Array:
    # Work within chunks grows with their length, and work between them with the state's size.
    chunk = 32 if b.shape[-1] <= 32 else 64
    runs = split(runs, 1, chunk, PADDING)
    weights = jax.tree.map(jnp.unstack, factors(step, rate, runs))
    outputs = []
    for d, arrays in enumerate(zip(*map(jnp.unstack, (x, b, c)), strict=True)):
        own_x, own_b, own_c = (split(array, 1, chunk) for array in arrays)
        reaches = scan_order(chunk)[d, None, None] & (runs[..., None] == runs[..., None, :])
        y = _scan(
            Chunks(own_x, own_b, own_c, Factors(*(w[d] for w in weights)), reaches.astype(jnp.float32)),
            skip[d],
            bool(d),
        )
        outputs.append(y.reshape(len(y), -1, y.shape[-1])[:, : x.shape[2]])
    return jnp.stack(outputs)


def _product(a: Array, b: Array, *, transpose_b: bool = False) -> Array:
    batch = tuple(range(a.ndim - 2))
    contracted = (a.ndim - 1,), (b.ndim - 2 + transpose_b,)
    return jax.lax.dot_general(a, b, (contracted, (batch, batch)), "highest", jnp.float32)


def _by_head(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:-1], heads, -1)


def _weigh(x: Array, weights: Float[Array, "batch chunks heads chunk"]) -> Array:
    heads = _by_head(x.astype(jnp.float32), weights.shape[2])
    return (heads * weights.swapaxes(2, 3)[..., None]).reshape(x.shape)


def _pairs(span: Chunks) -> tuple[Array, Array]:
    """The scores of the pairs within each chunk, and each head's weights for them."""
    weights = span.weights
    # Only pairs in the wrong order reach the cap. It keeps them finite until a zero removes them.
    exponents = jnp.minimum(weights.target_terms[..., None] + weights.source_terms[..., None, :], 30)
    return (_product(span.c, span.b, transpose_b=True) * span.reaches)[:, :, None], jnp.exp(exponents)


def _advance(span: Chunks, skip: Array, state: Array, reverse: bool) -> tuple[Array, Array, Array]:
    """The state that leaves a span, its outputs, and the state that enters each of its chunks."""
    x, weights, heads = span.x, span.weights, len(skip)
    head_width, end = x.shape[-1] // heads, 0 if reverse else -1
    added = _product(span.b.swapaxes(2, 3), _weigh(x, weights.leaving).astype(x.dtype))
    carry = jnp.repeat(weights.carry, head_width, axis=-1)[:, :, None]
    states = state[:, None]
    if x.shape[1] > 1:
        kept = 1 + delay(jax.lax.cumprod(carry, axis=1, reverse=reverse) - 1, axis=1, reverse=reverse)
        states = states * kept + states_entering(carry, added, axis=1, reverse=reverse)
    state = states[:, end] * carry[:, end] + added[:, end]

    scores, decay = _pairs(span)
    mixing = (scores * decay).astype(x.dtype)
    within = _product(mixing, _by_head(x, heads).swapaxes(2, 3)).swapaxes(2, 3).reshape(x.shape)
    within += x.astype(jnp.float32) * jnp.repeat(skip, head_width)[None, None, None]
    states = states.astype(x.dtype)
    return state, (within + _weigh(_product(span.c, states), weights.entering)).astype(x.dtype), states


def _walk(step: functools.partial, chunks: Chunks, *extras: Array, reverse: bool) -> PyTree:
    """Scans `step(state, (span, *extras))` over spans; all arrays are (batch, chunks, ...)."""
    batch, count, chunk, width = chunks.x.shape
    limit = (GPU_SPAN_ELEMENTS if gpu() else CPU_SPAN_ELEMENTS) // (batch * chunk * width)
    # Two spans gain less than their loop's copies cost.
    span = (
        count
        if count <= 2 * limit
        else max(size for size in range(1, max(1, limit) + 1) if count % size == 0)
    )
    spans = jax.tree.map(lambda x: x.reshape(batch, -1, span, *x.shape[2:]).swapaxes(0, 1), (chunks, *extras))
    empty = jnp.zeros((batch, chunks.b.shape[-1], width), jnp.float32)
    results = jax.lax.scan(step, empty, spans, reverse=reverse)[1]
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(batch, count, *x.shape[3:]), results)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _scan(chunks: Chunks, skip: Array, reverse: bool) -> Array:
    return _forward(chunks, skip, reverse)[0]


def _forward_step(skip: Array, reverse: bool, state: Array, inputs: tuple) -> tuple[Array, tuple]:
    state, y, states = _advance(inputs[0], skip, state, reverse)
    return state, (y, states)


def _forward(chunks: Chunks, skip: Array, reverse: bool) -> tuple[Array, tuple]:
    y, states = _walk(functools.partial(_forward_step, skip, reverse), chunks, reverse=reverse)
    return y, (chunks, skip, states)


def _projection_gradients(dy: Array, c: Array, states: Array, entering: Array) -> tuple[Array, Array]:
    """The gradients of c and of the weights in `entering * (c @ states)`."""
    dc = _product(_weigh(dy, entering).astype(dy.dtype), states, transpose_b=True)
    agreement = _by_head(dy.astype(jnp.float32) * _product(c, states), entering.shape[2])
    return dc, row_sums(agreement)[..., 0].swapaxes(2, 3)


def _backward_step(skip: Array, reverse: bool, d_state: Array, inputs: tuple) -> tuple[Array, tuple]:
    span, dy, states = inputs
    (x, b, c, weights, reaches), heads = span, len(skip)
    d_state, dx, d_states = _advance(
        Chunks(dy, c, b, weights.mirrored(), reaches.swapaxes(2, 3)), skip, d_state, not reverse
    )
    dc, d_entering = _projection_gradients(dy, c, states, weights.entering)
    db, d_leaving = _projection_gradients(x, b, d_states, weights.leaving)
    agreement = row_sums(_by_head(states.astype(jnp.float32) * d_states.astype(jnp.float32), heads))
    d_carry = agreement[..., 0].sum(2)

    scores, decay = _pairs(span)
    products = _product(*(_by_head(t, heads).swapaxes(2, 3) for t in (dy, x)), transpose_b=True)
    d_skip = jnp.diagonal(products, axis1=-2, axis2=-1).sum(-1)
    products *= decay
    d_scores = (reaches * _sum_axis(products.reshape(*products.shape[:3], -1)).reshape(reaches.shape)).astype(
        x.dtype
    )
    dc, db = dc + _product(d_scores, b), db + _product(d_scores.swapaxes(2, 3), c)
    products *= scores
    d_weights = Factors(row_sums(products)[..., 0], _sum_axis(products), d_entering, d_leaving, d_carry)
    return d_state, (dx, db.astype(b.dtype), dc.astype(c.dtype), d_weights, d_skip)


def _sum_axis(x: Array) -> Array:
    """Sums over the second last axis."""
    return _product(jnp.ones((*x.shape[:-2], 1, x.shape[-2]), x.dtype), x)[..., 0, :]


def _backward(reverse: bool, saved: tuple, dy: Array) -> tuple[Chunks, Array]:
    chunks, skip, states = saved
    step = functools.partial(_backward_step, skip, reverse)
    dx, db, dc, d_weights, d_skip = _walk(step, chunks, dy, states, reverse=not reverse)
    return Chunks(dx, db, dc, d_weights, jnp.zeros_like(chunks.reaches)), column_sums(d_skip)


_scan.defvjp(_forward, _backward)
