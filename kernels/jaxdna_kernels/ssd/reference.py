"""The definitions, one position at a time. The reverse direction is the forward one, flipped."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.segments import PADDING


def _both_ways(one_way: Callable[..., Array], sequences: tuple, parameters: tuple, runs: Array) -> Array:
    """`sequences` are (2, batch, length, ...) and `parameters` (2, ...)."""
    forward = one_way(*(x[0] for x in sequences), *(p[0] for p in parameters), runs)
    reverse = one_way(*(x[1, :, ::-1] for x in sequences), *(p[1] for p in parameters), runs[:, ::-1])
    return jnp.stack([forward, reverse[:, ::-1]])


def conv(x: Array, kernel: Array, bias: Array, runs: Array) -> Array:
    def causal(x: Array, kernel: Array, bias: Array, runs: Array) -> Array:
        length, total = x.shape[1], bias[None, None]
        for lag, tap in enumerate(kernel[::-1]):
            earlier = jnp.pad(x, [(0, 0), (lag, 0), (0, 0)])[:, :length]
            same = jnp.pad(runs, [(0, 0), (lag, 0)], constant_values=PADDING)[:, :length] == runs
            total += jnp.where(same[..., None], earlier.astype(jnp.float32), 0) * tap[None, None]
        return jnp.where(runs[..., None] == PADDING, 0, jax.nn.silu(total)).astype(x.dtype)

    return _both_ways(causal, (jnp.stack([x, x]),), (kernel, bias), runs)


def scan(x: Array, step: Array, rate: Array, b: Array, c: Array, skip: Array, runs: Array) -> Array:
    def recur(x: Array, step: Array, b: Array, c: Array, rate: Array, skip: Array, runs: Array) -> Array:
        def advance(carried: tuple[Array, Array], inputs: tuple[Array, ...]) -> tuple[tuple, Array]:
            (state, last_run), (x, step, b, c, run) = carried, inputs
            kept = jnp.where(run == last_run, jnp.exp(step * rate), 0)
            scaled = (step[:, None] * x.astype(jnp.float32)).astype(x.dtype)
            state = kept[:, None, None] * state + (scaled[..., None] * b[None, None]).astype(jnp.float32)
            y = jnp.dot(state.astype(x.dtype), c, precision="highest") + skip[:, None].astype(x.dtype) * x
            return (state, run), jnp.where(run == PADDING, 0, y)

        def row(*inputs: Array) -> Array:
            empty = jnp.zeros((*x.shape[2:], b.shape[-1]), jnp.float32)
            return jax.lax.scan(advance, (empty, jnp.int32(PADDING)), inputs)[1]

        return jax.vmap(row)(x, step, b, c, runs)

    return _both_ways(recur, (x.reshape(*step.shape, -1), step, b, c), (rate, skip), runs).reshape(x.shape)


def norm(y: Array, gate: Array, scale: Array, epsilon: float) -> Array:
    gated = y.astype(jnp.float32) * jax.nn.silu(gate.astype(jnp.float32))[None]
    unit = gated * jax.lax.rsqrt(jnp.mean(gated * gated, axis=-1, keepdims=True) + epsilon)
    return jnp.mean(unit * scale[:, None, None], axis=0).astype(gate.dtype)
