"""Cutting a sequence into the windows that go through a model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.masking import IGNORED


class Window(NamedTuple):
    ids: NDArray[np.int32]
    labels: NDArray[np.int32]
    """The true id at each position whose result counts, and IGNORED where it is only context."""
    bases: int
    """How many of the sequence's bases this window answers for."""
    owner: Any = None
    """Whatever the caller needs to recognise the window's result."""


def windows(ids: NDArray[np.int32], context: int, owner: Any = None) -> Iterator[Window]:
    """Evenly spaced windows of at most `context`, of which exactly one answers for each base.

    Neighbours overlap by at least a quarter and split the overlap in the middle, so each base
    is seen with an eighth of the context or more on both sides, except at the sequence's ends.
    """
    slack = len(ids) - context
    if slack <= 0:
        yield Window(ids, ids, len(ids), owner)
        return
    steps = -(-slack // (context - 2 * (context // 8)))
    starts = [step * slack // steps for step in range(steps + 1)]
    cuts = [0, *((starts[step] + context + starts[step + 1]) // 2 for step in range(steps)), len(ids)]
    for step, start in enumerate(starts):
        first, stop = cuts[step : step + 2]
        labels = np.full(context, IGNORED, np.int32)
        labels[first - start : stop - start] = ids[first:stop]
        # A view would keep the whole chromosome in memory while the window waits for its batch.
        yield Window(ids[start : start + context].copy(), labels, stop - first, owner)
