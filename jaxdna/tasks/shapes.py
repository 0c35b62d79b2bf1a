"""Choosing the few batch shapes to compile: each costs seconds, and so does padding without it."""

import bisect
import collections
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxdna.tasks.windows import count_windows

SHORTEST = 64
MOST_SHAPES = 10
"""For windows no longer than the context."""

_MANY_WINDOWS = 5000
_MOST_PADDING = 0.14
_CACHED_COST = 1 / 16
"""A large job that wastes more than that on padding counts a shape at about its cost from JAX's cache."""

Lengths = Mapping[int, int]
"""How many windows there are of each length."""


class Shape(NamedTuple):
    rows: int
    length: int


def bucket(length: int, context: int) -> int:
    """The next of 64, 96, 128, 192, 256, ..., with the context as one more stop."""
    return _round_up(length, context, stops=2)


def _round_up(length: int, context: int, stops: int) -> int:
    """To one of `stops` even steps between two powers of two."""
    step = _next_power_of_two(max(length, SHORTEST)) // (2 * stops)
    padded = -(-max(length, SHORTEST) // step) * step
    return min(padded, context) if length <= context else padded


def window_lengths(sequence_lengths: ArrayLike, context: int, passes: int = 1) -> Lengths:
    """The windows that `places` gives for sequences of these lengths, each run `passes` times."""
    lengths, repeats = np.unique(np.asarray(sequence_lengths, np.int64), return_counts=True)
    counts: collections.Counter[int] = collections.Counter()
    for length, count in zip(lengths.tolist(), repeats * count_windows(lengths, context), strict=True):
        counts[min(length, context)] += passes * int(count)
    return counts


class Shapes:
    """The shapes of one stream of windows. A shape is compiled only if a batch takes it."""

    def __init__(
        self, context: int, bases_per_batch: int, bases_per_compilation: float, devices: int, threads: int = 1
    ) -> None:
        self._context, self._devices, self._threads = context, devices, threads
        self._bases_per_batch, self._bases_per_compilation = bases_per_batch, bases_per_compilation
        self._lengths: list[int] = []
        self._rows: dict[int, int] = {}

    def holding(self, length: int) -> Shape:
        """The shortest shape with room for a length that `plan` has seen."""
        padded = self._lengths[bisect.bisect_left(self._lengths, length)]
        return Shape(self._rows[padded], padded)

    def plan(self, lengths: Lengths, complete: bool) -> None:
        """Adds the shapes that save more padding on these windows than they cost.

        Unless they are `complete`, the windows stand for as many that are still to come.
        """
        counts: collections.Counter[int] = collections.Counter()
        for length, count in lengths.items():
            counts[_round_up(length, self._context, stops=4)] += count
        longest = max(counts)
        if not self._lengths or longest > self._lengths[-1]:
            # Coarse lengths recur from call to call, so they are more often compiled already.
            self._add(self._coarse(longest, complete), counts, complete)
        # A stream may yet bring longer windows, so it keeps some shapes for those.
        most = MOST_SHAPES - (0 if complete or self._lengths[-1] >= self._context else 4)
        while len(self._lengths) < most:
            best = max(counts, key=lambda length: self._saving(length, counts))
            if self._saving(best, counts) <= self._cost(lengths):
                break
            self._add(best, counts, complete)

    def _cost(self, lengths: Lengths) -> float:
        padded = sum(count * self.holding(length).length for length, count in lengths.items())
        padding = 1 - sum(count * length for length, count in lengths.items()) / padded
        wasteful = sum(lengths.values()) >= _MANY_WINDOWS and padding > _MOST_PADDING
        return self._bases_per_compilation * (_CACHED_COST if wasteful else 1)

    def _coarse(self, length: int, complete: bool) -> int:
        if length <= self._context and len(self._lengths) >= MOST_SHAPES - 1:
            return self._context
        return bucket(length, self._context) if complete else _round_up(length, self._context, stops=1)

    def _saving(self, length: int, counts: Lengths) -> int:
        padded = self.holding(length).length
        moved = sum(n for other, n in counts.items() if other <= length and self.holding(other)[1] == padded)
        return moved * (padded - length)

    def _add(self, length: int, counts: Lengths, complete: bool) -> None:
        rows = max(1, self._bases_per_batch // length)
        if complete:
            fitting = sum(count for other, count in counts.items() if other <= length)
            rows = min(rows, _next_power_of_two(-(-fitting // (self._devices * self._threads))))
        bisect.insort(self._lengths, length)
        self._rows[length] = rows * self._devices


def _next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
