"""A tile's scan in both directions, as associative scans in registers."""

import jax
import triton
import triton.language as tl
from jaxtyping import Array

from jaxdna_kernels.triton_launch import launch

TILE = 32
CHANNELS = 128


@triton.jit
def _join(kept: tl.tensor, state: tl.tensor, next_kept: tl.tensor, next_added: tl.tensor) -> tuple:
    return kept * next_kept, state * next_kept + next_added


@triton.jit
def moving_average_tiles(
    kept: tl.tensor, added: tl.tensor, total: int, products: tl.tensor, states: tl.tensor,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    direction = tl.program_id(0) % 2
    steps = tl.arange(0, ROWS)[:, None]
    rows = (tl.program_id(0) // 2).to(tl.int64) * ROWS + tl.where(direction == 0, steps, ROWS - 1 - steps)
    own_rows = direction.to(tl.int64) * total + rows
    columns = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]
    values = tl.load(added + rows * WIDTH + columns, columns < WIDTH, other=0.0)
    factors = tl.broadcast_to(tl.load(kept + own_rows), (ROWS, BLOCK))
    factors, values = tl.associative_scan((factors, values), 0, _join)
    tl.store(states + own_rows * WIDTH + columns, values, columns < WIDTH)
    tl.store(products + own_rows + columns, factors, columns == 0)


def scan_tiles(kept: Array, added: Array) -> tuple[Array, Array]:
    width = added.shape[-1]
    block = min(CHANNELS, triton.next_power_of_2(width))
    products, states = launch(
        moving_average_tiles,
        grid=[kept.size // TILE, triton.cdiv(width, block)],
        inputs=[kept, added],
        integers=[kept.size // 2],
        outputs=[jax.ShapeDtypeStruct(shape, added.dtype) for shape in (kept.shape, (2, *added.shape))],
        WIDTH=width,
        ROWS=TILE,
        BLOCK=block,
    )
    return products, states
