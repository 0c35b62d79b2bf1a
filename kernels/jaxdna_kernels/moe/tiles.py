"""Tile sizes. Hopper's come from a sweep on an H100, at width 1024 with 12 experts of 2048."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxdna_kernels.backends import gpu

ALIGN = 128
"""Each expert's rows start at a multiple of this. A tile's `step` divides every `rows`, and those this."""


WAVE = 132
"""The multiprocessors of an H100 or H200. Another number of them costs only a little speed."""


class Tile(NamedTuple):
    rows: int
    columns: int
    step: int
    warps: int
    stages: int


_FLOAT32 = Tile(64, 64, 32, 4, 2)
# Within the 99 KB of shared memory that every card since Ampere has.
_OTHER_CARDS = Tile(128, 128, 32, 8, 4)
_HOPPER = {
    "swiglu": Tile(128, 256, 64, 8, 4),
    "grouped_matmul": Tile(128, 256, 64, 8, 4),
    "swiglu_gradient": Tile(128, 128, 64, 8, 3),
    "matrix_gradient": Tile(128, 256, 32, 8, 6),
}


def tile_for(kernel: str, dtype: jnp.dtype, columns: int) -> Tile:
    """The tile for a product with so many `columns`. The interpreter takes Hopper's."""
    if dtype == jnp.float32:
        return _FLOAT32
    card = gpu()
    tile = _HOPPER[kernel] if card is None or card.compute_capability == 90 else _OTHER_CARDS
    while (
        tile.columns > 64 and 0 < columns % tile.columns <= tile.columns // 2 and columns < 4 * tile.columns
    ):
        tile = tile._replace(columns=tile.columns // 2)
    return tile


def xla_tile_rows(choices: int, experts: int) -> tuple[int, ...]:
    """The XLA path's tile heights, largest first.

    A matmul repacks the expert's weights, which costs as much as some 30 rows, while a small last
    tile wastes few rows. More heights pay for their compilation only when experts have many rows.
    """
    share = choices // experts
    if share >= 512:
        return 512, 128
    return (256, 128, 64) if share >= 64 else (32,)
