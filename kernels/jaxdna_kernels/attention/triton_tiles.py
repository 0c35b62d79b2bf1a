"""Tile sizes of the Triton attention kernels."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxdna_kernels.backends import BackendError, gpu

LARGEST_HEAD = 256
LARGEST_QUICK_FLOAT32_HEAD = 64
"""Beyond it, the XLA path's cuBLAS products measure faster than Triton's IEEE dots."""


class Tile(NamedTuple):
    block: int
    """Positions that a program owns."""
    step: int
    """Positions of the other side that it visits at a time."""
    warps: int
    stages: int


class Tiles(NamedTuple):
    forward: Tile
    dq: Tile
    dk: Tile
    dv: Tile | None = None
    """dv's own launch, where its sum and dk's do not both fit in registers."""


# By the largest head size that each row serves.
HOPPER = {
    64: Tiles(Tile(64, 64, 4, 3), Tile(64, 64, 4, 3), Tile(64, 64, 4, 3)),
    128: Tiles(Tile(128, 64, 8, 3), Tile(128, 64, 8, 3), Tile(64, 32, 4, 4)),
    256: Tiles(Tile(128, 64, 8, 2), Tile(128, 32, 8, 3), Tile(128, 32, 8, 3), Tile(128, 64, 8, 2)),
}
# These serve every other card, so they keep within the 99 KB of shared memory that the smallest has.
AMPERE = {
    32: Tiles(Tile(128, 64, 4, 3), Tile(64, 64, 4, 3), Tile(64, 64, 4, 3)),
    64: Tiles(Tile(128, 64, 4, 3), Tile(64, 64, 4, 3), Tile(64, 32, 4, 3)),
    128: Tiles(Tile(128, 64, 8, 3), Tile(128, 32, 8, 3), Tile(128, 16, 8, 3)),
    256: Tiles(Tile(64, 32, 8, 2), Tile(64, 16, 8, 2), Tile(64, 16, 8, 2), Tile(128, 16, 8, 2)),
}
# IEEE dots are unrolled into scalar instructions, so larger tiles are slow to compile.
FLOAT32 = {
    64: Tiles(Tile(32, 32, 4, 2), Tile(32, 16, 4, 2), Tile(32, 16, 4, 2)),
    256: Tiles(Tile(16, 16, 8, 1), Tile(16, 16, 8, 1), Tile(16, 16, 8, 1)),
}
INTERPRETER = {LARGEST_HEAD: Tiles(Tile(128, 64, 4, 1), Tile(128, 64, 4, 1), Tile(64, 128, 4, 1))}


def choose_tiles(head_size: int, dtype: jnp.dtype) -> Tiles:
    if head_size > LARGEST_HEAD:
        raise BackendError(f"the triton backend takes heads of up to {LARGEST_HEAD} channels; use xla")
    card = gpu()
    if card is None:
        table = INTERPRETER
    elif dtype == jnp.float32:
        table = FLOAT32
    else:
        table = HOPPER if card.compute_capability == 90 else AMPERE
    return table[min(size for size in table if size >= head_size)]
