"""The expert layer on Hopper's grouped matmuls: two launches forward and four backward."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.moe import pallas_matmuls as matmuls
from jaxdna_kernels.moe.dispatch import combine, dispatch, take
from jaxdna_kernels.moe.pallas_pipeline import TILE


@jax.custom_vjp
def mix(x: Array, chosen: Array, weights: Array, gate_up: Array, down: Array) -> Array:
    return _forward(x, chosen, weights, gate_up, down, keep=False)[0]


def _forward(
    x: Array, chosen: Array, weights: Array, gate_up: Array, down: Array, keep: bool = True
) -> tuple[Array, tuple]:
    plan = dispatch(chosen, weights, len(down), TILE)
    rows = take(x, plan.token_of_row)
    groups = matmuls.Groups.of(plan.starts, plan.counts, len(rows))
    hidden = matmuls.gated(rows, gate_up, groups, "silu", keep)
    out = matmuls.narrow(hidden[0], down, groups)
    weights = jnp.where(plan.row_of_choice < len(rows), weights, 0)
    return combine(out, plan.row_of_choice, weights), (gate_up, down, plan, groups, rows, hidden, out)


def _backward(saved: tuple, d_y: Array) -> tuple[Array | None, ...]:
    gate_up, down, plan, groups, rows, (activated, projected), out = saved
    d_weighted = take(d_y, plan.token_of_row).astype(jnp.float32)
    d_out = (d_weighted * plan.weight_of_row[:, None]).astype(d_y.dtype)
    d_projected = matmuls.gated_gradient(d_out, down, projected, groups, "silu")
    return (
        combine(matmuls.narrow(d_projected, gate_up, groups, transposed=True), plan.row_of_choice),
        None,
        take(jnp.sum(d_weighted * out.astype(jnp.float32), axis=1), plan.row_of_choice),
        matmuls.matrix_gradient(d_projected, rows, groups, transposed=True),
        matmuls.matrix_gradient(activated, d_out, groups),
    )


mix.defvjp(_forward, _backward)
