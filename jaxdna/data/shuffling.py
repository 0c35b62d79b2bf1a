"""A shuffle that needs no table: any entry of any epoch's order is computed on its own.

Grain's `index_shuffle` takes one index a call, and milliseconds for each when a source has only a
few windows, as a virus does.
"""

import math

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 6


def _scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finaliser of SplitMix64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.bitwise_xor(values, values >> 31)


def _permute_grid(cells: NDArray[np.uint64], side: int, keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A Feistel network on the cells of a square."""
    left, right = np.divmod(cells, side)
    for _ in range(_ROUNDS):
        keys = _scramble(keys)
        left, right = right, (left + _scramble(right ^ keys) % side) % side
    return left * side + right


def shuffle(
    numbers: NDArray[np.int64], count: int, epochs: NDArray[np.int64], seed: int
) -> NDArray[np.int64]:
    """Where each number below `count` goes in its epoch's permutation. `seed` has up to 64 bits."""
    side = math.isqrt(count - 1) + 1
    keys = epochs.astype(np.uint64) + np.uint64(seed)
    cells = _permute_grid(numbers.astype(np.uint64), side, keys)
    # Following the cycle until it is back below `count` keeps the mapping one to one.
    while (outside := np.flatnonzero(cells >= count)).size:
        cells[outside] = _permute_grid(cells[outside], side, keys[outside])
    return cells.astype(np.int64)
