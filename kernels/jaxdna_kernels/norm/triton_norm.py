"""The addition and the norm as one Triton kernel each way."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array

from jaxdna_kernels.triton_launch import launch
from jaxdna_kernels.triton_rows import channels, row_cells

Shape = jax.ShapeDtypeStruct
# Tuned on an H100.
ELEMENTS, WARPS, STAGES, BACKWARD_PROGRAMS = 2048, 4, 3, 528


@triton.jit
def _mean(x: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return tl.sum(x, 1, keep_dims=True) / WIDTH


@triton.jit
def _unit(
    x: tl.tensor, inside: tl.tensor, WIDTH: tl.constexpr, EPSILON: tl.constexpr, CENTRE: tl.constexpr
) -> tuple:
    x = x.to(tl.float32)
    if CENTRE:
        x = tl.where(inside, x - _mean(x, WIDTH), 0.0)
    inverse = tl.rsqrt(_mean(x * x, WIDTH) + EPSILON)
    return x * inverse, inverse


@triton.jit
def norm(
    stream: tl.tensor, added: tl.tensor, scale: tl.tensor, bias: tl.tensor, total: int,
    summed: tl.tensor, out: tl.tensor,
    WIDTH: tl.constexpr, EPSILON: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    CENTRE: tl.constexpr, ADD: tl.constexpr,
) -> None:  # fmt: skip
    cells, inside = row_cells(tl.program_id(0) * ROWS, total, WIDTH, ROWS, BLOCK)
    x = tl.load(stream + cells, inside, other=0.0)
    if ADD:
        x = (x.to(tl.float32) + tl.load(added + cells, inside, other=0.0).to(tl.float32)).to(x.dtype)
        tl.store(summed + cells, x, inside)
    result = _unit(x, inside, WIDTH, EPSILON, CENTRE)[0] * channels(scale, WIDTH, BLOCK)
    if CENTRE:
        result += channels(bias, WIDTH, BLOCK)
    tl.store(out + cells, result, inside)


@triton.jit
def norm_backward(
    summed: tl.tensor, scale: tl.tensor, d_summed: tl.tensor, d_out: tl.tensor, total: int,
    d_stream: tl.tensor, d_added: tl.tensor, d_weights: tl.tensor,
    WIDTH: tl.constexpr, EPSILON: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    CENTRE: tl.constexpr, CAST: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    """Each program also writes its rows' share of the gradients of the scale and of the bias."""
    scales = channels(scale, WIDTH, BLOCK)
    d_scale, d_bias = tl.zeros((ROWS, BLOCK), tl.float32), tl.zeros((ROWS, BLOCK), tl.float32)
    for first in tl.range(tl.program_id(0) * ROWS, total, tl.num_programs(0) * ROWS, num_stages=STAGES):
        cells, inside = row_cells(first, total, WIDTH, ROWS, BLOCK)
        x = tl.load(summed + cells, inside, other=0.0)
        d_result = tl.load(d_out + cells, inside, other=0.0).to(tl.float32)
        gradient = tl.load(d_summed + cells, inside, other=0.0).to(tl.float32)
        unit, inverse = _unit(x, inside, WIDTH, EPSILON, CENTRE)
        d_scale += d_result * unit
        d_unit = d_result * scales
        d_centred = d_unit - unit * _mean(d_unit * unit, WIDTH)
        if CENTRE:
            d_bias += d_result
            d_centred -= _mean(d_unit, WIDTH)
        gradient += d_centred * inverse
        tl.store(d_stream + cells, gradient, inside)
        if CAST:
            tl.store(d_added + cells, gradient, inside)

    columns = tl.arange(0, BLOCK)
    d_weights += tl.program_id(0) * ((1 + CENTRE) * WIDTH) + columns
    tl.store(d_weights, tl.sum(d_scale, 0), columns < WIDTH)
    if CENTRE:
        tl.store(d_weights + WIDTH, tl.sum(d_bias, 0), columns < WIDTH)


def _plan(stream: Array, bias: Array | None, epsilon: float) -> tuple[int, dict[str, Any]]:
    width, block = stream.shape[-1], triton.next_power_of_2(stream.shape[-1])
    rows, total = max(1, ELEMENTS // block), stream.size // width
    return triton.cdiv(total, rows), {
        "integers": [total],
        # A row wider than the tile gets more warps, so that a thread's share stays the same.
        "num_warps": min(16, WARPS * max(1, block // ELEMENTS)),
        "WIDTH": width,
        "EPSILON": epsilon,
        "ROWS": rows,
        "BLOCK": block,
        "CENTRE": bias is not None,
    }


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def add_and_normalise(
    stream: Array, added: Array | None, scale: Array, bias: Array | None, epsilon: float, dtype: jnp.dtype
) -> tuple[Array, Array]:
    blocks, plan = _plan(stream, bias, epsilon)
    summed, out = launch(
        norm,
        grid=[blocks],
        inputs=[stream, scale if added is None else added, scale, scale if bias is None else bias],
        outputs=[Shape((1,) if added is None else stream.shape, stream.dtype), Shape(stream.shape, dtype)],
        ADD=added is not None,
        **plan,
    )
    return stream if added is None else summed, out


def _forward(
    stream: Array, added: Array | None, scale: Array, bias: Array | None, epsilon: float, dtype: jnp.dtype
) -> tuple[tuple[Array, Array], tuple]:
    summed, out = add_and_normalise(stream, added, scale, bias, epsilon, dtype)
    # Only the type of `added` is needed.
    return (summed, out), (summed, None if added is None else jnp.zeros(0, added.dtype), scale, bias)


def _backward(epsilon: float, _: jnp.dtype, saved: tuple, cotangents: tuple[Array, Array]) -> tuple:
    summed, added, scale, bias = saved
    blocks, plan = _plan(summed, bias, epsilon)
    programs, cast = min(blocks, BACKWARD_PROGRAMS), added is not None and added.dtype != summed.dtype
    d_stream, d_added, d_weights = launch(
        norm_backward,
        grid=[programs],
        inputs=[summed, scale, *cotangents],
        outputs=[
            Shape(summed.shape, summed.dtype),
            Shape(summed.shape, added.dtype) if cast else Shape((1,), summed.dtype),
            Shape((programs, 1 + plan["CENTRE"], len(scale)), jnp.float32),
        ],
        CAST=cast,
        STAGES=STAGES if plan["BLOCK"] <= ELEMENTS else 1,
        **plan,
    )
    d_weights = d_weights.sum(0).astype(scale.dtype)
    d_added = d_added if cast else d_stream
    return d_stream, None if added is None else d_added, d_weights[0], None if bias is None else d_weights[1]


add_and_normalise.defvjp(_forward, _backward)
