"""Grouped matmuls for Hopper, over rows that are sorted by expert and filled up to whole tiles with zeros.

The hidden layer is kept transposed, as (hidden, rows). The tensor cores take a tile's rows in two
halves, which can then be a block of the gate and the same block of up.
"""

# Types are also checked against jax 0.10.2, whose Pallas lacks some of what is used here.
# mypy: disable-error-code="attr-defined, call-arg"

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Int

from jaxdna_kernels.activations import Activation
from jaxdna_kernels.moe.pallas_pipeline import PIECE, STEP, TILE, Panel, Source, Staging, Tile, multiply

Shape = jax.ShapeDtypeStruct
BAND_BYTES = 8 << 20
"""So much of a matrix stays in the cache while the rows pass by."""


class Groups(NamedTuple):
    starts: Int[Array, " experts"]
    steps: Int[Array, " experts"]
    block_expert: Int[Array, " blocks"]
    used_blocks: Int[Array, " 1"]

    @classmethod
    def of(cls, starts: Array, counts: Array, rows: int) -> "Groups":
        block_expert = jnp.sum(jnp.arange(0, rows, TILE)[:, None] >= starts[None, 1:], 1, jnp.int32)
        return cls(starts, -(-counts // STEP), block_expert, -(-(starts[-1:] + counts[-1:]) // TILE))

    @classmethod
    def single(cls, rows: int) -> "Groups":
        """All rows go to one expert."""
        fields = [0], [rows // STEP], [0] * (rows // TILE), [rows // TILE]
        return cls(*(jnp.array(field, jnp.int32) for field in fields))


def _silu(x: Array) -> tuple[Array, Array]:
    sigmoid = 0.5 + 0.5 * jnp.tanh(0.5 * x)
    value = x * sigmoid
    return value, sigmoid + value * (1 - sigmoid)


def _gelu(x: Array) -> tuple[Array, Array]:
    below = 0.5 + 0.5 * lax.erf(x * 0.5**0.5)
    return x * below, below + x * jnp.exp2(x * x * (-0.5 * math.log2(math.e))) * (2 * math.pi) ** -0.5


_VALUE_AND_SLOPE = {"silu": _silu, "gelu": _gelu}


def _divide(natural: Array, divisor: Any) -> tuple[Array, Array]:
    quotient = lax.div(natural, jnp.int32(divisor))
    return quotient, natural - quotient * divisor


def _square(matrix: Any, row: Any, column: Any) -> Any:
    return matrix.at[pl.ds(row, PIECE), pl.ds(column, PIECE)]


def _corners(product: Array) -> list[tuple[int, ...]]:
    return list(itertools.product(*(range(0, size, PIECE) for size in product.shape)))


def _piece(product: Array, i: int, j: int) -> Array:
    return lax.slice(product, (i, j), (i + PIECE, j + PIECE))


def _store_at(out: Any, row: Array, column: Array) -> Callable[[Staging, Array], None]:
    return lambda staging, product: staging.store(
        (_piece(product, i, j), _square(out, row + i, column + j)) for i, j in _corners(product)
    )


def _over_rows(
    groups: Groups, across: int, summed: int, describe: Callable[[Array, Array, Array], Tile]
) -> tuple[Array, Callable[[Array], Tile]]:
    """A schedule of `describe(expert, first row, n)`, for each block of rows and each n below `across`."""
    fitting = max(2, BAND_BYTES // (2 * TILE * summed))
    band = max(size for size in range(2, fitting + 1, 2) if across % size == 0)
    blocks = groups.used_blocks[0]

    def tile(index: Array) -> Tile:
        rest, within = _divide(index, band)
        number, block = (0, rest) if band == across else _divide(rest, blocks)
        return describe(groups.block_expert[block], block * TILE, number * band + within)

    return blocks * across, tile


# With `jit`, layers of one shape share the seconds that a kernel takes to lower.
@functools.partial(jax.jit, static_argnames=("activation", "keep"))
def gated(x: Array, gate_up: Array, groups: Groups, activation: Activation, keep: bool) -> list[Array]:
    """`activation(gate) * up` and, with `keep`, gate above up."""
    (rows, width), hidden = x.shape, gate_up.shape[2] // 2

    def schedule(x: Any, gate_up: Any, groups: Groups, activated: Any, projected: Any = None) -> Any:
        def describe(expert: Array, row: Array, number: Array) -> Tile:
            unit, matrix = number * PIECE, gate_up.at[expert]

            def results(gates: Array, ups: Array) -> Iterator[tuple[Array, Any]]:
                for _, j in _corners(gates):
                    gate, up = _piece(gates, 0, j), _piece(ups, 0, j)
                    if keep:
                        yield gate, _square(projected, unit, row + j)
                        yield up, _square(projected, hidden + unit, row + j)
                    yield _VALUE_AND_SLOPE[activation](gate)[0] * up, _square(activated, unit, row + j)

            sources = Source(matrix, unit), Source(matrix, hidden + unit), Source(x, row)
            return Tile(width // STEP, sources, lambda staging, *both: staging.store(results(*both)))

        return _over_rows(groups, hidden // PIECE, width, describe)

    panels = [Panel(summed_last=False, size=PIECE)] * 2 + [Panel(summed_last=True, shared=True)]
    outputs = [Shape((hidden, rows), x.dtype)] + keep * [Shape((2 * hidden, rows), x.dtype)]
    return list(multiply("gated", schedule, panels, [x, gate_up, groups], outputs))


@functools.partial(jax.jit, static_argnames="activation")
def gated_gradient(
    d_rows: Array, down: Array, projected: Array, groups: Groups, activation: Activation
) -> Array:
    """Back through `down` and the activation, to the gradient of `projected`."""
    _, hidden, width = down.shape
    corners = list(itertools.product(range(0, TILE, PIECE), repeat=2))

    def schedule(d_rows: Any, down: Any, projected: Any, groups: Groups, d_projected: Any) -> Any:
        def describe(expert: Array, row: Array, number: Array) -> Tile:
            unit = number * TILE

            def pairs(staging: Staging, piece: int, array: Any) -> list[tuple[Any, Any]]:
                """The buffers of a piece's gate and up, each with its place in `array`."""
                (i, j), slot = corners[piece], piece % len(staging.filled)
                places = (_square(array, half * hidden + unit + i, row + j) for half in (0, 1))
                return list(zip(staging.buffers[2 * slot :], places, strict=False))

            def fetch(staging: Staging, piece: int) -> None:
                for buffer, place in pairs(staging, piece, projected):
                    plgpu.copy_gmem_to_smem(place, buffer, staging.filled[piece % len(staging.filled)])

            def prepare(staging: Staging) -> None:
                plgpu.wait_smem_to_gmem(0, wait_read_only=True)
                for piece in range(len(staging.filled)):
                    fetch(staging, piece)

            def finish(staging: Staging, product: Array) -> None:
                slots = len(staging.filled)
                for piece, corner in enumerate(corners):
                    plgpu.barrier_wait(staging.filled[piece % slots])
                    both = pairs(staging, piece, d_projected)
                    gate, up = (plgpu.load(x, layout=plgpu.Layout.WGMMA).astype(jnp.float32) for x, _ in both)
                    (value, slope), d_activated = _VALUE_AND_SLOPE[activation](gate), _piece(product, *corner)
                    for (buffer, place), factor in zip(both, (up * slope, value), strict=True):
                        staging.store_through(buffer, d_activated * factor, place)
                    if piece + slots < len(corners):
                        plgpu.wait_smem_to_gmem(0, wait_read_only=True)
                        fetch(staging, piece + slots)

            return Tile(width // STEP, (Source(down.at[expert], unit), Source(d_rows, row)), finish, prepare)

        return _over_rows(groups, hidden // TILE, width, describe)

    panels = Panel(summed_last=True), Panel(summed_last=True, shared=True)
    outputs = [Shape(projected.shape, projected.dtype)]
    return multiply("gated_gradient", schedule, panels, [d_rows, down, projected, groups], outputs)[0]


@functools.partial(jax.jit, static_argnames="transposed")
def narrow(hidden: Array, matrices: Array, groups: Groups, transposed: bool = False) -> Array:
    """From (hidden, rows) to (rows, width), by each row's expert's matrix or by its transpose."""
    (summed, rows), width = hidden.shape, matrices.shape[1 if transposed else 2]

    def schedule(hidden: Any, matrices: Any, groups: Groups, out: Any) -> Any:
        def describe(expert: Array, row: Array, number: Array) -> Tile:
            sources = Source(hidden, row), Source(matrices.at[expert], number * TILE)
            return Tile(summed // STEP, sources, _store_at(out, row, number * TILE))

        return _over_rows(groups, width // TILE, summed, describe)

    panels = Panel(summed_last=False, shared=True), Panel(summed_last=transposed)
    return multiply(
        "narrow", schedule, panels, [hidden, matrices, groups], [Shape((rows, width), hidden.dtype)]
    )[0]


@functools.partial(jax.jit, static_argnames="transposed")
def matrix_gradient(hidden: Array, rows: Array, groups: Groups, transposed: bool = False) -> Array:
    """For each expert, `hidden @ rows` over its own rows, or the transpose of that."""
    order = -1 if transposed else 1
    experts, sizes = len(groups.starts), (len(hidden), rows.shape[1])
    units, across = (size // TILE for size in sizes)

    def schedule(hidden: Any, rows: Any, groups: Groups, out: Any) -> Any:
        def describe(index: Array) -> Tile:
            rest, column = _divide(index, across)
            expert, unit = _divide(rest, units)
            start, corner = groups.starts[expert], (unit * TILE, column * TILE)
            sources = Source(hidden, corner[0], start), Source(rows, corner[1], start)
            return Tile(groups.steps[expert], sources[::order], _store_at(out.at[expert], *corner[::order]))

        return jnp.int32(experts * units * across), describe

    panels = Panel(summed_last=True, shared=True), Panel(summed_last=False)
    outputs = [Shape((experts, *sizes[::order]), rows.dtype)]
    return multiply("matrix_gradient", schedule, panels[::order], [hidden, rows, groups], outputs)[0]
