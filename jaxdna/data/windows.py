"""Cutting regions into windows."""

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.intervals import Intervals

# A spare window costs one window of padding, which only a region this long can afford.
_WINDOWS_FOR_A_SPARE = 8


class Windows:
    """Numbered windows that cover each base of the regions exactly once, wherever the cuts fall.

    The cuts of a region slide within the padding of its first and last window, so the number of
    windows is the same at every phase and none is ever empty.
    """

    def __init__(self, regions: Intervals, length: int) -> None:
        self.regions = regions
        self.length = length
        counts, _, _ = self._layout(regions)
        self._first_window = np.append(0, counts.cumsum())

    def __len__(self) -> int:
        return int(self._first_window[-1])

    def _layout(self, regions: Intervals) -> tuple[NDArray[np.int64], ...]:
        """Each region's number of windows, and the least and the most that its first can fall short."""
        sizes = regions[:, 1] - regions[:, 0]
        counts, slack = -(-sizes // self.length), -sizes % self.length
        spare = (counts >= _WINDOWS_FOR_A_SPARE) & (slack < self.length // 2)
        return counts + spare, np.where(spare, slack + 1, 0), np.where(spare, self.length - 1, slack)

    def locate(self, numbers: NDArray[np.int64], phases: NDArray[np.float64] | float) -> NDArray[np.int64]:
        """The (start, stop) of windows. A phase in [0, 1) sets where the cuts fall."""
        indices = self._first_window.searchsorted(numbers, "right") - 1
        regions = self.regions[indices]
        _, least, most = self._layout(regions)
        shifts = least + (phases * (most - least + 1)).astype(np.int64)
        starts = regions[:, 0] - shifts + (numbers - self._first_window[indices]) * self.length
        return np.clip(starts[:, None] + [0, self.length], regions[:, :1], regions[:, 1:])
