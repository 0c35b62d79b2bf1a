"""The chunked scan in XLA.

A loop walks spans of chunks, so that a span's decay matrices are the only ones alive. Within a
span the chunks run side by side, joined by an associative scan. Products are spelled so that no
large operand needs its last axis moved, which is slow on a CPU. What is `stored`, XLA would
otherwise compute again inside each pass that reads it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxdna_kernels.backends import gpu
from jaxdna_kernels.recurrence import delay, scan_order, split, states_entering
from jaxdna_kernels.segments import PADDING
from jaxdna_kernels.ssd.chunks import Factors, factors
from jaxdna_kernels.xla_fusion import row_sums, stored

# A CPU wants a span to stay in its cache, and a GPU wants few steps.
CPU_SPAN_ELEMENTS, GPU_SPAN_ELEMENTS = 2**16, 2**25

_slice = functools.partial(jax.lax.dynamic_slice_in_dim, axis=1, allow_negative_indices=False)
_update = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=1, allow_negative_indices=False)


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
    runs = stored(split(runs, 1, chunk, PADDING))
    weights = jax.tree.map(jnp.unstack, factors(step, rate, runs))
    same_run = runs[..., None] == runs[..., None, :]
    both = []
    for d, arrays in enumerate(zip(*map(jnp.unstack, (x, b, c)), strict=True)):
        own_x, own_b, own_c = (split(array, 1, chunk) for array in arrays)
        reaches = (scan_order(chunk)[d, None, None] & same_run).astype(jnp.float32)
        both.append(Chunks(own_x, own_b, own_c, *stored((Factors(*(w[d] for w in weights)), reaches))))
    return jnp.stack([y.reshape(len(y), -1, y.shape[-1])[:, : x.shape[2]] for y in _scan(both, skip)])


def _product(a: Array, b: Array, *, transpose_b: bool = False) -> Array:
    batch = tuple(range(a.ndim - 2))
    contracted = (a.ndim - 1,), (b.ndim - 2 + transpose_b,)
    return jax.lax.dot_general(a, b, (contracted, (batch, batch)), "highest", jnp.float32)


def _by_head(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:-1], heads, -1)


def _weigh(x: Array, weights: Float[Array, "batch chunks heads chunk"]) -> Array:
    heads = _by_head(x.astype(jnp.float32), weights.shape[2])
    return (heads * stored(weights.swapaxes(2, 3))[..., None]).reshape(x.shape)


def _pairs(span: Chunks) -> tuple[Array, Array]:
    """The scores of the pairs within each chunk, and each head's weights for them."""
    weights = span.weights
    # Only pairs in the wrong order reach the cap. It keeps them finite until a zero removes them.
    exponents = jnp.minimum(weights.target_terms[..., None] + weights.source_terms[..., None, :], 30)
    return (_product(span.c, span.b, transpose_b=True) * span.reaches)[:, :, None], jnp.exp(exponents)


def _advance(skip: Array, reverse: bool, state: Array, span: Chunks) -> tuple[Array, tuple[Array, Array]]:
    """The state that leaves a span, its outputs, and the state that enters each of its chunks."""
    x, weights, heads = span.x, span.weights, len(skip)
    head_width, end = x.shape[-1] // heads, 0 if reverse else -1
    added = _product(span.b.swapaxes(2, 3), _weigh(x, weights.leaving).astype(x.dtype))
    carry = stored(jnp.repeat(weights.carry, head_width, axis=-1))[:, :, None]
    states = state[:, None]
    if x.shape[1] > 1:
        kept = 1 + delay(jax.lax.cumprod(carry, axis=1, reverse=reverse) - 1, axis=1, reverse=reverse)
        states = states * kept + states_entering(carry, added, axis=1, reverse=reverse)
    state = states[:, end] * carry[:, end] + added[:, end]

    scores, decay = _pairs(span)
    mixing = (scores * decay).astype(x.dtype)
    within = _product(mixing, _by_head(x, heads).swapaxes(2, 3)).swapaxes(2, 3).reshape(x.shape)
    within += x.astype(jnp.float32) * stored(jnp.repeat(skip, head_width))[None, None, None]
    states = states.astype(x.dtype)
    return state, ((within + _weigh(_product(span.c, states), weights.entering)).astype(x.dtype), states)


def _walk(step: Callable, skip: Array, both: list[tuple], *, transposed: bool) -> list[PyTree]:
    """Runs `step(skip, reverse, state, span, *extras) -> (state, results)` over each direction's spans.

    Arrays are (batch, chunks, ...). The directions share the loop, which lets two cores take one each.
    """
    chunks = both[0][0]
    batch, count, chunk, width = chunks.x.shape
    limit = (GPU_SPAN_ELEMENTS if gpu() else CPU_SPAN_ELEMENTS) // (batch * chunk * width)
    empty = jnp.zeros((batch, chunks.b.shape[-1], width), jnp.float32)
    steps = [functools.partial(step, skip[d], bool(d)) for d in (0, 1)]
    # Two spans would gain less than their loop's copies cost.
    if count <= 2 * limit:
        return [steps[d](empty, *both[d])[1] for d in (0, 1)]
    span = max(size for size in range(1, max(1, limit) + 1) if count % size == 0)

    def take(d: int, start: Array | int) -> PyTree:
        return jax.tree.map(lambda a: _slice(a, start, span), both[d])

    def advance(index: Array, d: int, state: Array, results: PyTree) -> tuple[Array, PyTree]:
        start = index * span if bool(d) == transposed else count - (index + 1) * span
        state, parts = steps[d](state, *take(d, start))
        return state, jax.tree.map(lambda whole, part: _update(whole, part, start), results, parts)

    def visit(index: Array, carried: list) -> list:
        return [advance(index, d, *carried[d]) for d in (0, 1)]

    parts = jax.eval_shape(lambda: steps[0](empty, *take(0, 0))[1])
    blank = jax.tree.map(lambda part: jnp.zeros((batch, count, *part.shape[2:]), part.dtype), parts)
    # Two visits in a row need no copy of the state between them, which a long walk notices.
    unroll = 2 if count // span >= 64 else 1
    return [
        results
        for _, results in jax.lax.fori_loop(0, count // span, visit, [(empty, blank)] * 2, unroll=unroll)
    ]


@jax.custom_vjp
def _scan(both: list[Chunks], skip: Array) -> list[Array]:
    return _forward(both, skip)[0]


def _forward(both: list[Chunks], skip: Array) -> tuple[list[Array], tuple]:
    outputs, states = zip(
        *_walk(_advance, skip, [(chunks,) for chunks in both], transposed=False), strict=True
    )
    return stored(list(outputs)), (both, skip, states)


def _projection_gradients(dy: Array, c: Array, states: Array, entering: Array) -> tuple[Array, Array]:
    """The gradients of c and of the weights in `entering * (c @ states)`."""
    dc = _product(_weigh(dy, entering).astype(dy.dtype), states, transpose_b=True)
    agreement = _by_head(dy.astype(jnp.float32) * _product(c, states), entering.shape[2])
    return dc, row_sums(agreement)[..., 0].swapaxes(2, 3)


def _backward_step(
    skip: Array, reverse: bool, d_state: Array, span: Chunks, dy: Array, states: Array
) -> tuple:
    (x, b, c, weights, reaches), heads = span, len(skip)
    mirrored = Chunks(dy, c, b, weights.mirrored(), stored(reaches.swapaxes(2, 3)))
    d_state, (dx, d_states) = _advance(skip, not reverse, d_state, mirrored)
    dc, d_entering = _projection_gradients(dy, c, states, weights.entering)
    db, d_leaving = _projection_gradients(x, b, d_states, weights.leaving)
    agreement = row_sums(_by_head(states.astype(jnp.float32) * d_states.astype(jnp.float32), heads))
    d_carry = agreement[..., 0].sum(2)

    scores, decay = _pairs(span)
    products = _product(*(_by_head(t, heads).swapaxes(2, 3) for t in (dy, x)), transpose_b=True)
    d_skip = jnp.diagonal(products, axis1=-2, axis2=-1).sum(-1)
    products *= decay
    d_scores = (
        reaches * _sum_second_last_axis(products.reshape(*products.shape[:3], -1)).reshape(reaches.shape)
    ).astype(x.dtype)
    dc, db = dc + _product(d_scores, b), db + _product(d_scores.swapaxes(2, 3), c)
    products *= scores
    d_weights = Factors(
        row_sums(products)[..., 0], _sum_second_last_axis(products), d_entering, d_leaving, d_carry
    )
    return d_state, (dx, db.astype(b.dtype), dc.astype(c.dtype), d_weights, d_skip)


def _sum_second_last_axis(x: Array) -> Array:
    return _product(jnp.ones((*x.shape[:-2], 1, x.shape[-2]), x.dtype), x)[..., 0, :]


def _backward(saved: tuple, dys: list[Array]) -> tuple[list[Chunks], Array]:
    both, skip, states = saved
    results = _walk(_backward_step, skip, list(zip(both, dys, states, strict=True)), transposed=True)
    unused = jnp.zeros_like(both[0].reaches)
    gradients = [Chunks(stored(dx), db, dc, d_weights, unused) for dx, db, dc, d_weights, _ in results]
    return gradients, jnp.stack([d_skip.sum(axis=(0, 1)) for *_, d_skip in results])


_scan.defvjp(_forward, _backward)
