"""Batches for pre-training.

Training data is one endless stream of windows. The window at each position of it, with its strand
and its masking, depends only on the corpus, the recipe and the seed. So a run resumes from one
integer, and neither the batch size nor the number of hosts changes the stream.
"""

import contextlib
import enum
from collections.abc import Generator

import grain
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jaxdna.data.corpus import Corpus
from jaxdna.data.masking import Batch, MaskingRecipe
from jaxdna.data.shuffling import shuffle
from jaxdna.data.store import N_CODE, PAD_CODE
from jaxdna.data.tokenizer import Tokenizer

_COMPLEMENT_CODES = np.array([3, 2, 1, 0, N_CODE, PAD_CODE], np.uint8)
# Multiples of the golden ratio keep each epoch's cuts far from those of the epochs before it.
_PHASE_STEP = (5**0.5 - 1) / 2
_BASES_PER_LOAD = 1 << 16
_PREFETCHED_LOADS = 4
_ENDLESS = 1 << 60


class _Purpose(enum.IntEnum):
    ORDER, PHASE, STRAND, MASKING, HELD_OUT = range(5)


def _generator(seed: int, purpose: _Purpose, draws_before: int = 0) -> np.random.Generator:
    """A generator as it is after `draws_before` draws of a float64, reached in one jump."""
    return np.random.Generator(np.random.PCG64([seed % 2**64, purpose]).advance(draws_before))


class WindowStream:
    """Random access to the stream. Each source is shuffled anew in each of its own epochs."""

    def __init__(
        self, corpus: Corpus, tokenizer: Tokenizer, seed: int, reverse_complement_rate: float
    ) -> None:
        self._corpus, self._tokenizer, self._seed = corpus, tokenizer, seed
        self._reverse_complement_rate = reverse_complement_rate
        self._order_seeds = (
            _generator(seed, _Purpose.ORDER).integers(2**63, size=len(corpus.sources)).tolist()
        )
        self._first_phase = _generator(seed, _Purpose.PHASE).random()
        turns = [
            grain.MapDataset.range(_ENDLESS).map(lambda turn, source=source: (source, turn))
            for source in range(len(corpus.sources))
        ]
        self._turns = grain.MapDataset.mix(turns, corpus.shares)

    def _take_turns(self, position: int, rows: int) -> NDArray[np.int64]:
        """Each row's source, and how many windows that source has given before."""
        if len(self._corpus.sources) == 1:
            return np.stack([np.zeros(rows, np.int64), position + np.arange(rows)])
        return np.array([self._turns[index] for index in range(position, position + rows)]).T

    def read(self, position: int, rows: int) -> NDArray[np.int32]:
        """The ids of `rows` windows from `position` on, not yet corrupted."""
        sources, turns = self._take_turns(position, rows)
        codes = np.empty((rows, self._corpus.length), np.uint8)
        lengths = np.empty(rows, np.int64)
        for index in set(sources.tolist()):
            source, chosen = self._corpus.sources[index], sources == index
            epochs, within_epoch = np.divmod(turns[chosen], len(source.training))
            numbers = shuffle(within_epoch, len(source.training), epochs, self._order_seeds[index])
            windows = source.training.locate(numbers, (self._first_phase + epochs * _PHASE_STEP) % 1)
            codes[chosen] = source.store.codes(windows, self._corpus.length)
            lengths[chosen] = windows[:, 1] - windows[:, 0]

        draws = _generator(self._seed, _Purpose.STRAND, position).random(rows)
        flipped = np.flatnonzero(draws < self._reverse_complement_rate)
        # Doubling the rows lets a view rotate each one, which puts its padding back on the right.
        doubled = np.tile(_COMPLEMENT_CODES.take(codes[flipped, ::-1]), 2)
        rotations = sliding_window_view(doubled, self._corpus.length, axis=1)
        codes[flipped] = rotations[np.arange(len(flipped)), self._corpus.length - lengths[flipped]]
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
    rows: range | None = None,
) -> Generator[Batch, None, None]:
    """Batches without end, prefetched on a thread. Close it when done.

    `position` is the number of windows that the run has used up. One of several hosts reads only
    its `rows` of each batch, which may be none.
    """
    rows = range(batch_size) if rows is None else rows
    stream = WindowStream(corpus, tokenizer, seed, recipe.reverse_complement_rate)

    # Small batches are loaded several at a time, where they are neighbours in the stream.
    steps = max(1, _BASES_PER_LOAD // (batch_size * corpus.length)) if rows == range(batch_size) else 1

    def load(first: int) -> Batch:
        ids = stream.read(first, steps * len(rows)) if rows else np.empty((0, corpus.length), np.int32)
        return recipe.corrupt(ids, tokenizer, _generator(seed, _Purpose.MASKING, first * corpus.length))

    loads = grain.MapDataset.range(position + rows.start, _ENDLESS, steps * batch_size).map(load)
    return _prefetch_and_split(loads, steps)


def _prefetch_and_split(loads: grain.MapDataset[Batch], steps: int) -> Generator[Batch, None, None]:
    options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=_PREFETCHED_LOADS)
    with contextlib.closing(iter(loads.to_iter_dataset(options))) as prefetched:
        for load in prefetched:
            rows = len(load["ids"]) // steps
            for step in range(steps):
                yield {key: values[step * rows : (step + 1) * rows] for key, values in load.items()}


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
