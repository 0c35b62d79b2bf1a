"""Sorting the tokens' choices into rows, grouped by expert, and summing the rows back."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Dispatch(NamedTuple):
    """Each expert's rows are adjacent. An index past the end stands for "none"."""

    row_of_choice: Int[Array, "tokens choices"]
    token_of_row: Int[Array, " rows"]
    weight_of_row: Float[Array, " rows"]
    starts: Int[Array, " experts"]
    counts: Int[Array, " experts"]


def dispatch(chosen: Array, weights: Array, experts: int, align: int, spare: int = 0) -> Dispatch:
    """A stable counting sort. Groups start at multiples of `align`; `spare` empty rows follow."""
    rows = (chosen.size + experts * (align - 1)) // align * align + spare
    sent = chosen.reshape(1, -1) == jnp.arange(experts)[:, None]
    ranks = jnp.cumsum(sent, axis=1, dtype=jnp.int32)
    counts = ranks[:, -1]
    sizes = (counts + align - 1) // align * align
    starts = jnp.cumsum(sizes) - sizes
    row_of_choice = jnp.where(sent, starts[:, None] + ranks - 1, rows).min(axis=0)
    choices = jnp.arange(chosen.size, dtype=jnp.int32)
    choice_of_row = jnp.full(rows, chosen.size, jnp.int32).at[row_of_choice].set(choices, mode="drop")
    return Dispatch(
        row_of_choice=row_of_choice.reshape(chosen.shape),
        token_of_row=choice_of_row // chosen.shape[1],
        weight_of_row=take(weights.reshape(-1), choice_of_row),
        starts=starts,
        counts=counts,
    )


def take(source: Array, index: Array) -> Array:
    """`source[index]`, and zeros for an index past the end."""
    return source.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def combine(
    rows: Float[Array, "rows width"], row_of_choice: Array, weights: Array | None = None
) -> Float[Array, "tokens width"]:
    """Each token gathers its own rows, so the order of the sum is fixed and nothing is atomic."""
    terms = [take(rows, row).astype(jnp.float32) for row in row_of_choice.T]
    if weights is not None:
        terms = [term * weight[:, None] for term, weight in zip(terms, weights.T, strict=True)]
    return sum(terms[1:], terms[0]).astype(rows.dtype)
