"""The expert layer in plain XLA. It loops over each expert's own rows, so only routed work is done."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxdna_kernels.moe.dispatch import Dispatch, combine, dispatch, take
from jaxdna_kernels.moe.tiles import xla_tile_rows

Carry = TypeVar("Carry")

_product = partial(jnp.einsum, precision="highest", preferred_element_type=jnp.float32)


class _Tile(NamedTuple):
    """Rows past the expert's last hold no token. What is written there, the next expert overwrites."""

    start: Array
    tokens: Array
    weights: Array

    def read(self, rows: Array) -> Array:
        return lax.dynamic_slice_in_dim(rows, self.start, len(self.tokens))

    def write(self, rows: Array, values: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(rows, values.astype(rows.dtype), self.start, axis=0)


def _over_tiles(plan: Dispatch, expert: Array, step: Callable[[Carry, _Tile], Carry], carry: Carry) -> Carry:
    """Covers an expert's rows with large tiles, and what is left with smaller ones."""
    sizes = xla_tile_rows(plan.row_of_choice.size, len(plan.counts))
    start, stop = plan.starts[expert], plan.starts[expert] + plan.counts[expert]

    def visit(size: int, first: Array, index: Array, carry: Carry) -> Carry:
        start = first + index * size
        tokens = lax.dynamic_slice_in_dim(plan.token_of_row, start, size)
        tokens = jnp.where(start + jnp.arange(size) < stop, tokens, len(plan.row_of_choice))
        return step(carry, _Tile(start, tokens, lax.dynamic_slice_in_dim(plan.weight_of_row, start, size)))

    for size in sizes:
        tiles = (stop - start + sizes[-1] - 1) // size
        carry = lax.fori_loop(0, tiles, partial(visit, size, start), carry)
        start += tiles * size
    return carry


def _swiglu(projected: Array, weights: Array) -> Array:
    gate, up = jnp.split(projected, 2, axis=1)
    return weights[:, None] * jax.nn.silu(gate) * up


@jax.custom_vjp
def mix(x: Array, chosen: Array, weights: Array, gate_up: Array, down: Array) -> Array:
    return _forward(x, chosen, weights, gate_up, down, keep=False)[0]


def _forward(
    x: Array, chosen: Array, weights: Array, gate_up: Array, down: Array, keep: bool = True
) -> tuple[Array, tuple]:
    plan = dispatch(chosen, weights, len(down), align=1, spare=xla_tile_rows(chosen.size, len(down))[-1])

    def one_expert(expert: Array, carry: tuple) -> tuple:
        own_gate_up, own_down = gate_up[expert], down[expert]

        def one_tile(carry: tuple, tile: _Tile) -> tuple:
            outputs, kept = carry
            projected = _product("rw,wp->rp", take(x, tile.tokens), own_gate_up)
            activated = _swiglu(projected, tile.weights).astype(x.dtype)
            outputs = tile.write(outputs, _product("rh,hw->rw", activated, own_down))
            return outputs, tile.write(kept, projected) if keep else None

        return _over_tiles(plan, expert, one_tile, carry)

    rows = len(plan.token_of_row)
    kept = jnp.zeros((rows, gate_up.shape[2]), x.dtype) if keep else None
    outputs, kept = lax.fori_loop(0, len(down), one_expert, (jnp.zeros((rows, x.shape[1]), x.dtype), kept))
    return combine(outputs, plan.row_of_choice), (x, gate_up, down, plan, kept)


def _backward(saved: tuple, d_y: Array) -> tuple[Array | None, ...]:
    x, gate_up, down, plan, kept = saved

    def one_expert(expert: Array, carry: tuple) -> tuple:
        rows, matrices = carry
        own_gate_up, own_down = (stack[expert] for stack in matrices)

        def one_tile(carry: tuple, tile: _Tile) -> tuple:
            d_inputs, d_weights, d_gate_up, d_down = carry
            d_outputs = take(d_y, tile.tokens)
            activated, pull_back = jax.vjp(_swiglu, tile.read(kept).astype(jnp.float32), tile.weights)
            d_projected, d_weight = pull_back(_product("rw,hw->rh", d_outputs, own_down))
            d_projected = d_projected.astype(x.dtype)
            return (
                tile.write(d_inputs, _product("rp,wp->rw", d_projected, own_gate_up)),
                tile.write(d_weights, d_weight),
                d_gate_up + _product("rw,rp->wp", take(x, tile.tokens), d_projected),
                d_down + _product("rh,rw->hw", activated.astype(x.dtype), d_outputs),
            )

        sums = jnp.zeros(own_gate_up.shape, jnp.float32), jnp.zeros(own_down.shape, jnp.float32)
        d_inputs, d_weights, *gradients = _over_tiles(plan, expert, one_tile, (*rows, *sums))
        # An expert's gradients take the place of its matrices, which saves filling new stacks with zeros.
        return (d_inputs, d_weights), tuple(
            lax.dynamic_update_index_in_dim(stack, own.astype(x.dtype), expert, 0)
            for stack, own in zip(matrices, gradients, strict=True)
        )

    blank = jnp.zeros((len(kept), x.shape[1]), x.dtype), jnp.zeros(len(kept), jnp.float32)
    (d_inputs, d_weights), (d_gate_up, d_down) = lax.fori_loop(
        0, len(down), one_expert, (blank, (gate_up, down))
    )
    return combine(d_inputs, plan.row_of_choice), None, take(d_weights, plan.row_of_choice), d_gate_up, d_down


mix.defvjp(_forward, _backward)
