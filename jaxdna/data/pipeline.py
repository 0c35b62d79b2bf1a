"""Batches for pre-training.

Training data is one endless stream of windows. The window at each position of it, with its strand
and its masking, depends only on the corpus, the recipe and the seed. So a run resumes from one
integer, and neither the batch size nor the number of hosts changes the stream.
"""

import enum
import sys
from typing import Any

import grain
import numpy as np
from numpy.typing import NDArray

from jaxdna.data.corpus import Corpus
from jaxdna.data.masking import Batch, MaskingRecipe
from jaxdna.data.store import N_CODE, PAD_CODE
from jaxdna.data.tokenizer import Tokenizer
from jaxdna.errors import UserError

_COMPLEMENT_CODES = np.array([3, 2, 1, 0, N_CODE, PAD_CODE], np.uint8)
# Multiples of the golden ratio keep each epoch's cuts far from those of the epochs before it.
_PHASE_STEP = (5**0.5 - 1) / 2
_PREFETCHED_BATCHES = 4


class _Purpose(enum.IntEnum):
    ORDER, PHASE, STRAND, MASKING, HELD_OUT = range(5)


def _generator(seed: int, purpose: _Purpose, draws_before: int = 0) -> np.random.Generator:
    """A generator as it is after `draws_before` draws of a float64, reached in one jump."""
    return np.random.Generator(np.random.PCG64([seed % 2**64, purpose]).advance(draws_before))


class _WindowNumbers(grain.MapDataset[tuple[int, int]]):
    """Pairs of a source and a window's number, which counts on from one epoch to the next."""

    def __init__(self, source: int, windows: int) -> None:
        super().__init__()
        self._source, self._windows = source, windows

    def __len__(self) -> int:
        return self._windows

    def __getitem__(self, index: Any) -> Any:
        return self.slice(index) if isinstance(index, slice) else (self._source, index)


class WindowStream:
    """Random access to the stream. Each source is shuffled anew in each of its own epochs."""

    def __init__(
        self, corpus: Corpus, tokenizer: Tokenizer, seed: int, reverse_complement_rate: float
    ) -> None:
        self._corpus, self._tokenizer, self._seed = corpus, tokenizer, seed
        self._reverse_complement_rate = reverse_complement_rate
        seeds = _generator(seed, _Purpose.ORDER).integers(2**32, size=len(corpus.sources)).tolist()
        shuffled = [
            _WindowNumbers(index, len(source.training)).shuffle(seeds[index]).repeat()
            for index, source in enumerate(corpus.sources)
        ]
        self._order = grain.MapDataset.mix(shuffled, corpus.shares) if len(shuffled) > 1 else shuffled[0]
        self._first_phase = _generator(seed, _Purpose.PHASE).random()

    def read(self, position: int, rows: int) -> NDArray[np.int32]:
        """The ids of `rows` windows from `position` on, not yet corrupted."""
        sources, numbers = np.array([self._order[index] for index in range(position, position + rows)]).T
        codes = np.empty((rows, self._corpus.length), np.uint8)
        lengths = np.empty(rows, np.int64)
        for index in set(sources.tolist()):
            source, chosen = self._corpus.sources[index], sources == index
            epochs, within_epoch = np.divmod(numbers[chosen], len(source.training))
            windows = source.training.locate(within_epoch, (self._first_phase + epochs * _PHASE_STEP) % 1)
            codes[chosen] = source.store.codes(windows, self._corpus.length)
            lengths[chosen] = windows[:, 1] - windows[:, 0]

        draws = _generator(self._seed, _Purpose.STRAND, position).random(rows)
        flipped = np.flatnonzero(draws < self._reverse_complement_rate)
        codes[flipped] = _COMPLEMENT_CODES.take(codes[flipped, ::-1])
        for row in flipped[lengths[flipped] < self._corpus.length]:
            codes[row] = np.roll(codes[row], lengths[row])  # Puts the padding back on the right.
        return _to_ids(codes, self._tokenizer)


def _to_ids(codes: NDArray[np.uint8], tokenizer: Tokenizer) -> NDArray[np.int32]:
    return np.array([*tokenizer.base_ids, tokenizer.pad_id], np.int32).take(codes)


def training_batches(
    corpus: Corpus,
    tokenizer: Tokenizer,
    recipe: MaskingRecipe,
    *,
    batch_size: int,
    seed: int,
    position: int = 0,
    host: int = 0,
    hosts: int = 1,
) -> grain.DatasetIterator[Batch]:
    """This host's rows of each global batch, without end, prefetched on a thread. Close it when done.

    `position` is the number of windows that the run has used up, over all hosts.
    """
    if batch_size < 1 or batch_size % hosts:
        raise UserError(f"The batch size {batch_size} must be a positive multiple of the {hosts} hosts.")
    rows = batch_size // hosts
    stream = WindowStream(corpus, tokenizer, seed, recipe.reverse_complement_rate)

    def load(first: int) -> Batch:
        rng = _generator(seed, _Purpose.MASKING, first * corpus.length)
        return recipe.corrupt(stream.read(first, rows), tokenizer, rng)

    batches = grain.MapDataset.range(position + host * rows, sys.maxsize // 2, batch_size).map(load)
    options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=_PREFETCHED_BATCHES)
    return iter(batches.to_iter_dataset(options))


def _held_out_codes(corpus: Corpus, sequences: int) -> NDArray[np.uint8]:
    """Each source gives its share of `sequences`, or all that it has if that is fewer."""
    shares = np.array(corpus.shares) * [len(source.held_out) > 0 for source in corpus.sources]
    if not shares.any():
        return np.empty((0, corpus.length), np.uint8)
    quotas = np.diff(np.rint(sequences * shares.cumsum() / shares.sum()).astype(int), prepend=0)
    parts = []
    for source, quota in zip(corpus.sources, quotas, strict=True):
        available = len(source.held_out)
        count = min(quota, available)
        if count:
            numbers = (2 * np.arange(count) + 1) * available // (2 * count)
            parts.append(source.store.codes(source.held_out.locate(numbers, 0.0), corpus.length))
    return np.concatenate(parts) if parts else np.empty((0, corpus.length), np.uint8)


def held_out_batches(
    corpus: Corpus, tokenizer: Tokenizer, recipe: MaskingRecipe, *, batch_size: int, sequences: int
) -> list[Batch]:
    """At most `sequences` windows spread over the held-out regions, masked alike in every run.

    Rows of padding fill the last batch. The list is empty if nothing is held out.
    """
    codes = _held_out_codes(corpus, sequences)
    codes = np.pad(codes, ((0, -len(codes) % batch_size), (0, 0)), constant_values=PAD_CODE)
    rng = _generator(0, _Purpose.HELD_OUT)
    return [
        recipe.corrupt(_to_ids(codes[first : first + batch_size], tokenizer), tokenizer, rng)
        for first in range(0, len(codes), batch_size)
    ]
