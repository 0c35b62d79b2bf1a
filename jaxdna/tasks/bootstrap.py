"""95% percentile intervals from resampling whole records, whose positions are not independent."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

DRAWS = 1000
FEWEST_RECORDS = 5
"""Resampling fewer would give an interval that is far too narrow."""
_MOST_GROUPS = 8192

Intervals = dict[str, list[float] | None]
"""Each figure's `[low, high]`, or None where the records are too few to give one."""


def intervals(
    statistic: Callable[[NDArray[np.int64]], Mapping[str, float]],
    records: int,
    *,
    draws: int = DRAWS,
    seed: int = 0,
) -> Intervals:
    """An interval for each figure that `statistic` computes from the indices of the drawn records.

    A figure is NaN where it is undefined, as AUROC is with one class. Those draws are left out.
    """
    if records < FEWEST_RECORDS:
        return dict.fromkeys(statistic(np.arange(records)))
    rng = np.random.default_rng(seed)
    drawn = [statistic(rng.integers(records, size=records)) for _ in range(draws)]
    names = dict.fromkeys(name for figures in drawn for name in figures)
    return {name: _middle([figures.get(name, math.nan) for figures in drawn]) for name in names}


def _middle(values: list[float]) -> list[float] | None:
    defined = [value for value in values if math.isfinite(value)]
    return np.percentile(defined, [2.5, 97.5]).tolist() if 2 * len(defined) > len(values) else None


class RecordSums:
    """Sums for each record of a stream, for figures that are a function of their total.

    Past 8,192 records, each joins an earlier one at random and they are drawn together. That leaves the
    total's variance as it is, and keeps memory flat.
    """

    def __init__(self, width: int) -> None:
        self.records = 0
        self._groups = np.zeros((_MOST_GROUPS, width))
        self._places = np.arange(_MOST_GROUPS)
        self._rng = np.random.default_rng(0)

    def add(self, sums: ArrayLike) -> None:
        place = self.records % _MOST_GROUPS
        if self.records and not place:
            self._rng.shuffle(self._places)
        self._groups[self._places[place]] += sums
        self.records += 1

    @property
    def total(self) -> NDArray[np.float64]:
        return self._groups[: self.records].sum(axis=0)

    def intervals(
        self, statistic: Callable[[NDArray[np.float64]], Mapping[str, float]], *, seed: int = 0
    ) -> Intervals:
        """An interval for each figure that `statistic` computes from a total."""
        groups = self._groups[: self.records]
        return intervals(
            lambda drawn: statistic(np.bincount(drawn, minlength=len(groups)) @ groups),
            len(groups),
            seed=seed,
        )
