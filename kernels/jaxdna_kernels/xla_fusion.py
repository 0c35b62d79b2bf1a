"""Steering which operations XLA fuses, where its CPU backend chooses badly."""

import math
from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float

from jaxdna_kernels.backends import gpu

Arrays = TypeVar("Arrays")

_UNROLLED_ROWS = 4
"""A CPU vectorises a sum of so many rows, and not one of more."""


def stored(arrays: Arrays) -> Arrays:
    """`arrays`, computed once and in row order, instead of again for each element that reads them.

    The CPU backend drops optimisation barriers before it fuses, but never fuses across a fixed layout.
    """
    if gpu():
        return jax.lax.optimization_barrier(arrays)
    return jax.tree.map(lambda x: with_layout_constraint(x, Layout(tuple(range(x.ndim)))), arrays)


def row_sums(x: Float[Array, "... width"], weights: Float[Array, " width"] | None = None) -> Array:
    """Sums over the last axis, which is kept.

    On a CPU as a product, because a reduction pulls the expression before it into a slow library call.
    """
    if gpu():
        return jnp.sum(x if weights is None else x * jnp.broadcast_to(weights, x.shape), -1, keepdims=True)
    weights = jnp.ones(x.shape[-1], x.dtype) if weights is None else weights
    return jnp.dot(x.reshape(-1, x.shape[-1]), weights, precision="highest").reshape(*x.shape[:-1], 1)


def column_sums(arrays: Sequence[Float[Array, "rows width"]]) -> list[Float[Array, " width"]]:
    """Each array's sum over its rows, in one pass over what they are all computed from.

    The CPU backend gives a loop several results only when it is one reduction of several arrays.
    """
    rows, width = arrays[0].shape
    grouped = [x.reshape(-1, math.gcd(rows, _UNROLLED_ROWS), width) for x in arrays]
    zeros = [jnp.zeros((), x.dtype) for x in arrays]
    parts = jax.lax.reduce(grouped, zeros, lambda sums, terms: list(map(jnp.add, sums, terms)), (1,))
    return [part.sum(axis=0) for part in parts]
