"""Sets of positions, as sorted (start, stop) rows that neither overlap nor touch."""

import numpy as np
from numpy.typing import NDArray

Intervals = NDArray[np.int64]

NOTHING: Intervals = np.empty((0, 2), np.int64)


def size(intervals: Intervals) -> int:
    return int(np.diff(intervals).sum())


def merge(rows: NDArray[np.int64]) -> Intervals:
    """The union of rows in any order, which may overlap or be empty."""
    rows = rows[rows[:, 0] < rows[:, 1]]
    if not len(rows):
        return NOTHING
    # Sorting the two columns apart leaves the depth of cover unchanged.
    starts, stops = np.sort(rows[:, 0]), np.sort(rows[:, 1])
    apart = starts[1:] > stops[:-1]
    return np.stack([starts[np.append(True, apart)], stops[np.append(apart, True)]], axis=1)


def _complement(intervals: Intervals) -> NDArray[np.int64]:
    limits = np.iinfo(np.int64)
    return np.concatenate([[limits.min], intervals.ravel(), [limits.max]]).reshape(-1, 2)


def subtract(kept: Intervals, removed: Intervals) -> Intervals:
    if not len(removed):
        return kept
    return _complement(merge(np.concatenate([_complement(kept), removed])))[1:-1]
