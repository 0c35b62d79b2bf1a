"""Cutting a sequence into the windows that go through a model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.masking import IGNORED


class Window(NamedTuple):
    ids: NDArray[np.int32]
    labels: NDArray[np.int32]
    """A number for each position, padded with IGNORED. From `windows`, the id of each own base."""
    bases: int
    """How many of the sequence's bases this window answers for."""
    owner: Any = None
    """Whatever the caller needs to recognise the window's result."""
    extras: Any = None
    """A pytree of arrays for the model, whose shapes are the same in every window."""

    @property
    def own(self) -> slice:
        """The positions that a window from `windows` answers for."""
        first = int(np.argmax(self.labels != IGNORED))
        return slice(first, first + self.bases)


class Place(NamedTuple):
    """A window covers `start:stop` of its sequence, and answers for `first:last`."""

    start: int
    first: int
    last: int
    stop: int

    def mirrored(self, length: int) -> "Place":
        """The same bases, counted from the other end."""
        return Place(*(length - position for position in reversed(self)))

    def window(self, ids: NDArray[np.int32], owner: Any = None) -> Window:
        """`ids` are those of `start:stop`."""
        if self.last - self.first == len(ids):
            return Window(ids, ids, len(ids), owner)
        own = slice(self.first - self.start, self.last - self.start)
        labels = np.full(len(ids), IGNORED, np.int32)
        labels[own] = ids[own]
        # A view would keep the whole chromosome in memory while the window waits for its batch.
        return Window(ids.copy(), labels, self.last - self.first, owner)


def count_windows(length: Any, context: int, margin: int | None = None) -> Any:
    """For one length or an array of them."""
    stride = context - 2 * (context // 8 if margin is None else margin)
    return 1 - (-np.maximum(length - context, 0) // stride)


def places(length: int, context: int, backwards: bool = False, margin: int | None = None) -> Iterator[Place]:
    """Evenly spaced windows of at most `context`, of which exactly one answers for each base.

    Neighbours split their overlap in the middle, so each base is seen with `margin` bases or more
    on both sides, except at the sequence's ends. By default that is an eighth of the context.
    """
    slack = length - context
    if slack <= 0:
        yield Place(0, 0, length, length)
        return
    steps = int(count_windows(length, context, margin)) - 1
    for step in range(steps, -1, -1) if backwards else range(steps + 1):
        before, start, after = ((step + offset) * slack // steps for offset in (-1, 0, 1))
        first = (before + context + start) // 2 if step else 0
        last = (start + context + after) // 2 if step < steps else length
        yield Place(start, first, last, start + context)


def windows(
    ids: NDArray[np.int32], context: int, owner: Any = None, margin: int | None = None
) -> Iterator[Window]:
    """The windows of `places`, for a sequence that is in memory."""
    for place in places(len(ids), context, margin=margin):
        yield place.window(ids[place.start : place.stop], owner)
