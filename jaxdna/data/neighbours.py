"""Predicting a base by counting: from base frequencies, and from its three neighbours on each side."""

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.tokenizer import Tokenizer

_REACH = 3
_NEIGHBOURS = 2 * _REACH
_CLASSES = 5
_HIDDEN = 4
"""A neighbour that is masked, N or past the end of the window."""
_PRIOR_COUNTS = 16


class NeighbourCounts:
    """How often each base stands in each context."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.code_of_id = np.full(tokenizer.vocabulary_size, _HIDDEN, np.int32)
        self.code_of_id[list(tokenizer.base_ids)] = range(_CLASSES)
        self.table = np.zeros((_CLASSES**_NEIGHBOURS, _CLASSES), np.int64)

    def add(self, ids: NDArray[np.int32], truth: NDArray[np.int32], where: NDArray[np.bool_]) -> None:
        """Counts `truth` at `where`, among the neighbours that `ids` shows along its last axis."""
        length = ids.shape[-1]
        codes = np.full((*ids.shape[:-1], length + _NEIGHBOURS), _HIDDEN, np.int32)
        codes[..., _REACH:-_REACH] = self.code_of_id[ids]
        contexts = np.zeros(ids.shape, np.int32)
        for offset in range(_NEIGHBOURS + 1):
            if offset != _REACH:
                contexts = contexts * _CLASSES + codes[..., offset : offset + length]
        np.add.at(self.table.reshape(-1), contexts[where] * _CLASSES + self.code_of_id[truth[where]], 1)


def baseline_scores(fitted: NeighbourCounts, scored: NeighbourCounts) -> dict[str, dict[str, float]]:
    """`cross_entropy` in nats and `accuracy` on the bases in `scored`, for both predictors."""
    counts = fitted.table.reshape((_CLASSES,) * (_NEIGHBOURS + 1)).copy()
    # A hidden neighbour stands for any.
    for axis in range(_NEIGHBOURS):
        counts.swapaxes(0, axis)[_HIDDEN] = counts.swapaxes(0, axis).sum(axis=0)
    counts = counts.reshape(fitted.table.shape)
    frequencies = (counts[-1] + 1) / (counts[-1] + 1).sum()
    return {
        "base_frequencies": _score(frequencies[None], scored.table.sum(axis=0)[None]),
        "neighbours": _score(counts + _PRIOR_COUNTS * frequencies, scored.table),
    }


def _score(weights: np.ndarray, truths: np.ndarray) -> dict[str, float]:
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    correct = np.take_along_axis(truths, probabilities.argmax(axis=1, keepdims=True), axis=1)
    return {
        "cross_entropy": float(-np.sum(truths * np.log(probabilities)) / truths.sum()),
        "accuracy": float(correct.sum() / truths.sum()),
    }
