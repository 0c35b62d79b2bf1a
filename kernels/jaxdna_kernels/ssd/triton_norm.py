"""The gate, both directions' RMS norms and their mean, as one Triton kernel each way."""

import functools

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array

from jaxdna_kernels.ssd.tiles import tiles
from jaxdna_kernels.triton_launch import launch
from jaxdna_kernels.triton_rows import channels, row_cells


@triton.jit
def _half_scales(scale: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> tuple:
    return 0.5 * channels(scale, WIDTH, BLOCK), 0.5 * channels(scale + WIDTH, WIDTH, BLOCK)


@triton.jit
def _normalise(gated: tl.tensor, WIDTH: tl.constexpr, EPSILON: tl.constexpr) -> tuple:
    inverse = tl.rsqrt(tl.sum(gated * gated, 1, keep_dims=True) / WIDTH + EPSILON)
    return gated * inverse, inverse


@triton.jit
def gated_norm(
    y: tl.tensor, gate: tl.tensor, scale: tl.tensor, total: int, out: tl.tensor,
    WIDTH: tl.constexpr, EPSILON: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    cells, inside = row_cells(tl.program_id(0) * ROWS, total, WIDTH, ROWS, BLOCK)
    scales = _half_scales(scale, WIDTH, BLOCK)
    logit = tl.load(gate + cells, inside, other=0.0).to(tl.float32)
    forward = tl.load(y + cells, inside, other=0.0)
    reverse = tl.load(y + tl.cast(total, tl.int64) * WIDTH + cells, inside, other=0.0)
    opening = tl.fdiv(logit, 1 + tl.exp(-logit))
    result = _normalise(forward * opening, WIDTH, EPSILON)[0] * scales[0]
    tl.store(out + cells, result + _normalise(reverse * opening, WIDTH, EPSILON)[0] * scales[1], inside)


@triton.jit
def _pull_back(
    gated: tl.tensor, scale: tl.tensor, d_out: tl.tensor, WIDTH: tl.constexpr, EPSILON: tl.constexpr
) -> tuple:
    """The gradients of one direction's gated input and of its scale."""
    unit, inverse = _normalise(gated, WIDTH, EPSILON)
    d_unit = d_out * scale
    return (d_unit - unit * (tl.sum(d_unit * unit, 1, keep_dims=True) / WIDTH)) * inverse, d_out * unit


@triton.jit
def gated_norm_backward(
    y: tl.tensor, gate: tl.tensor, scale: tl.tensor, d_out: tl.tensor, total: int,
    dy: tl.tensor, d_gate: tl.tensor, d_scale: tl.tensor,
    WIDTH: tl.constexpr, EPSILON: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:  # fmt: skip
    scales = _half_scales(scale, WIDTH, BLOCK)
    second = tl.cast(total, tl.int64) * WIDTH
    forward_sum, reverse_sum = tl.zeros((ROWS, BLOCK), tl.float32), tl.zeros((ROWS, BLOCK), tl.float32)
    for first in tl.range(tl.program_id(0) * ROWS, total, tl.num_programs(0) * ROWS, num_stages=STAGES):
        cells, inside = row_cells(first, total, WIDTH, ROWS, BLOCK)
        logit = tl.load(gate + cells, inside, other=0.0).to(tl.float32)
        d_result = tl.load(d_out + cells, inside, other=0.0).to(tl.float32)
        forward = tl.load(y + cells, inside, other=0.0).to(tl.float32)
        reverse = tl.load(y + second + cells, inside, other=0.0).to(tl.float32)
        sigmoid = tl.fdiv(1.0, 1 + tl.exp(-logit))
        opening = logit * sigmoid
        d_forward, forward_share = _pull_back(forward * opening, scales[0], d_result, WIDTH, EPSILON)
        d_reverse, reverse_share = _pull_back(reverse * opening, scales[1], d_result, WIDTH, EPSILON)
        forward_sum, reverse_sum = forward_sum + forward_share, reverse_sum + reverse_share
        tl.store(dy + cells, d_forward * opening, inside)
        tl.store(dy + second + cells, d_reverse * opening, inside)
        d_opening = d_forward * forward + d_reverse * reverse
        tl.store(d_gate + cells, d_opening * (sigmoid + opening * (1 - sigmoid)), inside)

    columns = tl.arange(0, BLOCK)
    d_scale += tl.program_id(0) * (2 * WIDTH) + columns
    tl.store(d_scale, 0.5 * tl.sum(forward_sum, 0), columns < WIDTH)
    tl.store(d_scale + WIDTH, 0.5 * tl.sum(reverse_sum, 0), columns < WIDTH)


def _plan(kernel: str, gate: Array, epsilon: float) -> dict:
    tile = tiles(kernel, gate.dtype)
    width, block = gate.shape[-1], triton.next_power_of_2(gate.shape[-1])
    elements = tile.pop("elements")
    rows, total = max(1, elements // block), gate.size // width
    # A row wider than the tile gets more warps, so that a thread's share stays the same.
    tile["num_warps"] = min(16, tile["num_warps"] * max(1, block // elements))
    grid = [min(triton.cdiv(total, rows), tile.pop("programs", total))]
    return {
        "grid": grid,
        "integers": [total],
        "WIDTH": width,
        "EPSILON": epsilon,
        "ROWS": rows,
        "BLOCK": block,
        **tile,
    }


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def norm(y: Array, gate: Array, scale: Array, epsilon: float) -> Array:
    outputs = [jax.ShapeDtypeStruct(gate.shape, gate.dtype)]
    return launch(gated_norm, inputs=[y, gate, scale], outputs=outputs, **_plan("gated_norm", gate, epsilon))[
        0
    ]


def _backward(epsilon: float, saved: tuple, d_out: Array) -> tuple:
    y, gate, scale = saved
    plan = _plan("gated_norm_backward", gate, epsilon)
    outputs = [
        jax.ShapeDtypeStruct(y.shape, y.dtype),
        jax.ShapeDtypeStruct(gate.shape, gate.dtype),
        jax.ShapeDtypeStruct((*plan["grid"], *scale.shape), jnp.float32),
    ]
    dy, d_gate, d_scale = launch(gated_norm_backward, inputs=[y, gate, scale, d_out], outputs=outputs, **plan)
    return dy, d_gate, d_scale.sum(0)


norm.defvjp(lambda y, gate, scale, epsilon: (norm(y, gate, scale, epsilon), (y, gate, scale)), _backward)
