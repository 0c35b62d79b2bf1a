"""The expert layer on the Triton grouped matmuls: two launches forward and four backward."""

from typing import Any

import jax
import jax.numpy as jnp
import triton
from jaxtyping import Array

from jaxdna_kernels.moe import triton_matmuls
from jaxdna_kernels.moe.dispatch import Dispatch, combine, dispatch, take
from jaxdna_kernels.moe.tiles import ALIGN, WAVE, Tile, tile_for
from jaxdna_kernels.triton_launch import launch


@jax.custom_vjp
def mix(x: Array, chosen: Array, weights: Array, gate_up: Array, down: Array) -> Array:
    return _forward(x, chosen, weights, gate_up, down, keep=False)[0]


def _forward(
    x: Array, chosen: Array, weights: Array, gate_up: Array, down: Array, keep: bool = True
) -> tuple[Array, tuple]:
    plan = dispatch(chosen, weights, len(down), ALIGN)
    activated, projected = swiglu(x, gate_up, plan, keep)
    y = combine(grouped_matmul(activated, down, plan), plan.row_of_choice)
    return y, (x, gate_up, down, plan, activated, projected)


def _backward(saved: tuple, d_y: Array) -> tuple[Array | None, ...]:
    x, gate_up, down, plan, activated, projected = saved
    d_rows = take(d_y, plan.token_of_row)
    d_projected, d_weight_parts = swiglu_gradient(d_rows, down, projected, plan)
    return (
        combine(grouped_matmul(d_projected, gate_up, plan, transposed=True), plan.row_of_choice),
        None,
        take(d_weight_parts, plan.row_of_choice).sum(axis=-1),
        matrix_gradient(take(x, plan.token_of_row), d_projected, plan),
        matrix_gradient(activated, d_rows, plan),
    )


mix.defvjp(_forward, _backward)


def swiglu(x: Array, gate_up: Array, plan: Dispatch, keep: bool) -> tuple[Array, Array]:
    rows, hidden = len(plan.token_of_row), gate_up.shape[2] // 2
    return _launch_over_rows(
        triton_matmuls.swiglu,
        tile_for("swiglu", x.dtype, 2 * hidden),
        plan,
        columns=2 * hidden,
        inputs=[x, gate_up, plan.token_of_row, plan.weight_of_row],
        integers=[len(x)],
        outputs=[
            jax.ShapeDtypeStruct((rows, hidden), x.dtype),
            jax.ShapeDtypeStruct((rows if keep else 1, 2 * hidden), x.dtype),
        ],
        WIDTH=x.shape[1],
        HIDDEN=hidden,
        KEEP=keep,
    )


def grouped_matmul(left: Array, matrices: Array, plan: Dispatch, transposed: bool = False) -> Array:
    outer = matrices.shape[1 if transposed else 2]
    tile = tile_for("grouped_matmul", left.dtype, outer)
    across = triton.cdiv(outer, tile.columns)
    return _launch_over_rows(
        triton_matmuls.grouped_matmul,
        tile,
        plan,
        columns=outer,
        inputs=[left, matrices],
        outputs=[jax.ShapeDtypeStruct((len(left), outer), left.dtype)],
        spare_programs=3 * min(WAVE // 2 + across, len(left) // tile.rows * across),
        WAVE=WAVE,
        INNER=left.shape[1],
        OUTER=outer,
        TRANSPOSED=transposed,
    )[0]


def swiglu_gradient(d_rows: Array, down: Array, projected: Array, plan: Dispatch) -> tuple[Array, Array]:
    _, hidden, width = down.shape
    tile = tile_for("swiglu_gradient", down.dtype, hidden)
    return _launch_over_rows(
        triton_matmuls.swiglu_gradient,
        tile,
        plan,
        columns=hidden,
        inputs=[d_rows, down, projected, plan.weight_of_row],
        outputs=[
            jax.ShapeDtypeStruct(projected.shape, projected.dtype),
            jax.ShapeDtypeStruct((len(d_rows), triton.cdiv(hidden, tile.columns)), jnp.float32),
        ],
        WIDTH=width,
        HIDDEN=hidden,
    )


def matrix_gradient(left: Array, right: Array, plan: Dispatch) -> Array:
    tile = tile_for("matrix_gradient", left.dtype, right.shape[1])
    experts, height, breadth = len(plan.counts), left.shape[1], right.shape[1]
    return launch(
        triton_matmuls.matrix_gradient,
        grid=(triton.cdiv(height, tile.rows) * triton.cdiv(breadth, tile.columns), experts),
        inputs=[left, right, plan.starts, plan.counts],
        outputs=[jax.ShapeDtypeStruct((experts, height, breadth), left.dtype)],
        LEFT=height,
        RIGHT=breadth,
        **_settings(tile),
    )[0]


def _launch_over_rows(
    kernel: Any,
    tile: Tile,
    plan: Dispatch,
    columns: int,
    inputs: list[Array],
    spare_programs: int = 0,
    **arguments: Any,
) -> Any:
    first_rows = jnp.arange(0, len(plan.token_of_row), tile.rows)
    block_expert = jnp.sum(first_rows[:, None] >= plan.starts[None, 1:], axis=1, dtype=jnp.int32)
    used_blocks = (plan.starts[-1:] + plan.counts[-1:] + tile.rows - 1) // tile.rows
    return launch(
        kernel,
        grid=(len(first_rows) * triton.cdiv(columns, tile.columns) + spare_programs,),
        inputs=[*inputs, block_expert, used_blocks],
        **_settings(tile),
        **arguments,
    )


def _settings(tile: Tile) -> dict[str, Any]:
    return {
        "ROWS": tile.rows,
        "COLUMNS": tile.columns,
        "STEP": tile.step,
        "num_warps": tile.warps,
        "num_stages": tile.stages,
    }
