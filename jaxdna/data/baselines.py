"""What simple counting achieves on the held-out batches, to judge a model's loss by."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.corpus import Corpus
from jaxdna.data.masking import Batch
from jaxdna.data.pipeline import WindowStream
from jaxdna.data.store import N_CODE, PAD_CODE
from jaxdna.data.tokenizer import Tokenizer

_REACH = 3
_NEIGHBOURS = 2 * _REACH
_CLASSES = 5
_HIDDEN = N_CODE
"""A neighbour that is masked, N or past the end of the window."""
_SAMPLED_BASES = 4_000_000
_SAMPLED_WINDOWS = 30_000
_PRIOR_COUNTS = 16


def _contexts(codes: NDArray[np.uint8]) -> NDArray[np.int16]:
    """Each position's neighbours as one number in base 5."""
    padded = np.pad(np.minimum(codes, _HIDDEN), ((0, 0), (_REACH, _REACH)), constant_values=_HIDDEN)
    contexts = np.zeros(codes.shape, np.int16)
    for offset in range(_NEIGHBOURS + 1):
        if offset != _REACH:
            contexts = contexts * _CLASSES + padded[:, offset : offset + codes.shape[1]]
    return contexts


def _count(corpus: Corpus) -> NDArray[np.int64]:
    """How often each base follows from each context; a hidden neighbour stands for any."""
    one_epoch = sum(len(source.training) for source in corpus.sources)
    rows = min(one_epoch, _SAMPLED_WINDOWS, -(-_SAMPLED_BASES // corpus.length))
    codes = WindowStream(corpus, seed=0).codes(0, rows, reverse_complement_rate=0.5)
    cells = (_contexts(codes).astype(np.int32) * _CLASSES + codes)[codes != PAD_CODE]
    counts = np.bincount(cells, minlength=_CLASSES ** (_NEIGHBOURS + 1)).reshape(
        (_CLASSES,) * (_NEIGHBOURS + 1)
    )
    for axis in range(_NEIGHBOURS):
        counts.swapaxes(0, axis)[_HIDDEN] = counts.swapaxes(0, axis).sum(axis=0)
    return counts.reshape(-1, _CLASSES)


def baseline_losses(corpus: Corpus, batches: Sequence[Batch], tokenizer: Tokenizer) -> dict[str, float]:
    """Cross-entropies in nats at the positions that show the mask token; empty if there are none.

    `base_frequencies` knows no context. `neighbours` looks up the three bases on each side as the
    model sees them, corrupted. Both are fitted on a sample of the training windows.
    """
    code_of_id = np.full(tokenizer.vocabulary_size, _HIDDEN, np.uint8)
    code_of_id[list(tokenizer.base_ids)] = range(_CLASSES)
    masked = [batch["ids"] == tokenizer.mask_id for batch in batches]
    if not any(mask.any() for mask in masked):
        return {}
    pairs = list(zip(batches, masked, strict=True))
    contexts = np.concatenate([_contexts(code_of_id[batch["ids"]])[mask] for batch, mask in pairs])
    truths = np.concatenate([code_of_id[batch["labels"][mask]] for batch, mask in pairs])

    counts = _count(corpus)
    frequencies = (counts[-1] + 1) / (counts[-1] + 1).sum()
    table = counts + _PRIOR_COUNTS * frequencies
    table /= table.sum(axis=1, keepdims=True)
    return {
        "base_frequencies": float(-np.log(frequencies[truths]).mean()),
        "neighbours": float(-np.log(table[contexts, truths]).mean()),
    }
