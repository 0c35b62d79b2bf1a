"""Choosing held-out regions, and finding them again in every copy of their record."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from jaxdna.data import intervals
from jaxdna.data.intervals import Intervals
from jaxdna.data.store import Store

# The end of a shorter record would make a held-out window far shorter than the training ones.
_LONG_RECORD = 32_768

_PLACE = np.dtype([("key", "u8"), ("start", "i8"), ("stop", "i8")])


def _record_indices(store: Store, regions: Intervals) -> NDArray[np.intp]:
    return store.records["start"].searchsorted(regions[:, 0], "right") - 1


def choose_held_out(store: Store, usable: Intervals, share: float) -> Intervals:
    """The last `share` of each long record's usable bases, and that share of the short records, whole."""
    if share == 0 or not len(usable):
        return intervals.NOTHING
    records = _record_indices(store, usable)
    lengths = np.diff(usable).ravel()
    sizes = np.bincount(records, lengths).astype(np.int64)
    later_in_record = sizes.cumsum()[records] - lengths.cumsum()
    tails = np.clip(np.rint(share * sizes[records]).astype(np.int64) - later_in_record, 0, lengths)

    # By content, so that copies of a record share their fate and the order of the files plays no part.
    drawn = store.records["key"][records] < share * 2.0**64
    taken = np.where(sizes[records] >= _LONG_RECORD, tails, lengths * drawn)
    if abs(taken.sum() / lengths.sum() - share) > min(share, 1 - share) / 2:  # Too few records to draw from.
        taken = tails
    stops = usable[taken > 0, 1]
    return np.stack([stops - taken[taken > 0], stops], axis=1)


def _mirror_if_flipped(offsets: NDArray[np.int64], records: NDArray[np.void]) -> NDArray[np.int64]:
    mirrored = (records["stop"] - records["start"])[:, None] - offsets[:, ::-1]
    return np.where(records["flipped"][:, None], mirrored, offsets)


class Reserve:
    """Regions that nothing may train on, known by their record's content rather than by file or name."""

    def __init__(self, regions_by_store: Iterable[tuple[Store, Intervals]]) -> None:
        parts = []
        for store, regions in regions_by_store:
            records = store.records[_record_indices(store, regions)]
            offsets = _mirror_if_flipped(regions - records["start"][:, None], records)
            parts.append(np.rec.fromarrays([records["key"], *offsets.T], dtype=_PLACE))
        places = np.unique(np.concatenate(parts))
        self._keys = np.ascontiguousarray(places["key"])
        self._offsets = np.stack([places["start"], places["stop"]], axis=1)

    def within(self, store: Store) -> Intervals:
        """The reserved positions of `store`, on whichever strand it holds them."""
        first = self._keys.searchsorted(store.records["key"], "left")
        counts = self._keys.searchsorted(store.records["key"], "right") - first
        records = store.records.repeat(counts)
        places = np.arange(len(records)) + (first - (counts.cumsum() - counts)).repeat(counts)
        return intervals.merge(_mirror_if_flipped(self._offsets[places], records) + records["start"][:, None])
