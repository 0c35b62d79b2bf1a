"""Tile sizes of the Triton kernels."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxdna_kernels.backends import gpu

ALIGN = 128
"""Each expert's rows start at a multiple of this; `rows` and `step` of every tile divide it."""


class Tile(NamedTuple):
    rows: int
    columns: int
    step: int
    warps: int
    stages: int
    programs: int = 0


_FLOAT32 = Tile(64, 64, 32, 4, 2)
_AMPERE = Tile(128, 128, 32, 4, 4)
_HOPPER = {
    "swiglu": Tile(128, 256, 64, 8, 3),
    "grouped_matmul": Tile(128, 256, 64, 8, 3),
    "swiglu_gradient": Tile(128, 128, 64, 8, 3),
    "matrix_gradient": Tile(128, 256, 64, 8, 3),
}


def tile_for(kernel: str, dtype: jnp.dtype) -> Tile:
    card = gpu()
    if dtype == jnp.float32:
        return _FLOAT32
    return _HOPPER[kernel] if card is None or card.compute_capability == 90 else _AMPERE


def xla_tile_rows(choices: int, experts: int) -> tuple[int, ...]:
    """The XLA path's tile heights, largest first.

    A matmul repacks the expert's weights, which costs as much as some 30 rows, while a small last
    tile wastes few rows. A second height pays for its compilation only when experts have many rows.
    """
    share = choices // experts
    return (512, 128) if share >= 512 else (128,) if share >= 128 else (32,)
