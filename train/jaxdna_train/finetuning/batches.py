"""An endless stream of training batches, in few shapes."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.datasets import Split
from jaxdna.data.labels import Task
from jaxdna.data.masking import IGNORED
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.windows import places
from jaxdna_train.finetuning.config import FinetuneConfig

_MOST_SHAPES = 4
_PADDING_WORTH_A_SHAPE = 0.15
_LENGTH_STEP = 8
_MASK_RATE = 0.15
_MUTANTS_AGREEMENT = 0.75


def training_rows(split: Split, task: Task, context: int) -> Split:
    """Whole sequences, or for labels of bases, windows in which each label counts exactly once."""
    if task != "per-base":
        return split
    cuts = [(row, place) for row, text in enumerate(split.sequences) for place in places(len(text), context)]
    sequences, targets = np.empty(len(cuts), object), np.empty(len(cuts), object)
    for index, (row, (start, first, last, stop)) in enumerate(cuts):
        sequences[index] = split.sequences[row][start:stop]
        targets[index] = np.full(stop - start, IGNORED, np.int32)
        targets[index][first - start : last - start] = split.targets[row][first:last]
    return Split(sequences, targets)


def usual_mask_rate(sequences: Sequence[str]) -> float:
    """Among mutants of one sequence, masking would hide or fake the few bases that carry the label."""
    sample = sequences[:: 1 + len(sequences) // 200]
    length, count = collections.Counter(map(len, sample)).most_common(1)[0]
    if 2 * count <= len(sample):
        return _MASK_RATE
    letters = np.array([np.frombuffer(text.encode(), np.uint8) for text in sample if len(text) == length])
    commonest = np.max([(letters == base).mean(axis=0) for base in b"ACGT"], axis=0)
    return 0.0 if commonest.mean() > _MUTANTS_AGREEMENT else _MASK_RATE


def padded_lengths(lengths: Sequence[int]) -> list[int]:
    """The few lengths to pad to. Each costs a compilation, and has to save a good share of the work."""
    rounded = -(-np.asarray(lengths) // _LENGTH_STEP) * _LENGTH_STEP
    stops, counts = np.unique(rounded, return_counts=True)
    padded = np.full(len(stops), stops[-1])
    for _ in range(_MOST_SHAPES - 1):
        # A new stop takes over the shorter rows that share its present padding.
        below = np.cumsum(counts)
        taken = below - np.append(0, below)[np.searchsorted(padded, padded)]
        savings = taken * (padded - stops)
        best = savings.argmax()
        if savings[best] < _PADDING_WORTH_A_SHAPE * (counts @ padded):
            break
        padded[: best + 1] = np.minimum(padded[: best + 1], stops[best])
    return np.unique(padded).tolist()


@dataclasses.dataclass
class _Group:
    """The rows of one padded length."""

    ids: NDArray[np.uint8]
    lengths: NDArray[np.int64]
    targets: NDArray[Any]
    waiting: NDArray[np.int64]

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Each row comes once before any comes again."""
        while len(self.waiting) < count:
            self.waiting = np.append(self.waiting, rng.permutation(len(self.ids)))
        rows, self.waiting = self.waiting[:count], self.waiting[count:]
        return rows


def batches(
    module: MaskedModel, rows: Split, stops: Sequence[int], config: FinetuneConfig, rng: np.random.Generator
) -> Iterator[dict[str, NDArray[Any]]]:
    """`ids` and `targets`, and for the masked-base loss, `labels` and its weight."""
    lengths = np.array([len(sequence) for sequence in rows.sequences])
    homes = np.searchsorted(stops, lengths)
    groups = [_group(module, rows.take(homes == home), stops[home]) for home in np.unique(homes)]
    shares = np.cumsum([len(group.ids) for group in groups])
    size = min(config.batch, len(rows))
    rate = usual_mask_rate(list(rows.sequences)) if config.mask_rate is None else config.mask_rate
    masking = dataclasses.replace(module.masking, rate=rate)
    complement = np.asarray(module.tokenizer.complement, np.int32)
    while True:
        group = groups[np.searchsorted(shares, rng.integers(len(rows)), side="right")]
        drawn = group.draw(size, rng)
        batch = {"ids": group.ids[drawn].astype(np.int32), "targets": group.targets[drawn]}
        if config.reverse_complement:
            turned = np.flatnonzero(rng.random(size) < 0.5)
            positions, ends = np.arange(group.ids.shape[1]), group.lengths[drawn[turned], None]
            order = np.where(positions < ends, ends - 1 - positions, positions)
            batch["ids"][turned] = complement[batch["ids"][turned[:, None], order]]
            if rows.targets.dtype == object:
                batch["targets"][turned] = batch["targets"][turned[:, None], order]
        if rate:
            corrupted = masking.corrupt(batch["ids"], module.tokenizer, rng)
            batch["ids"] = corrupted["ids"]
            if config.mask_weight:
                batch["labels"] = corrupted["labels"]
                batch["mask_weight"] = np.full(
                    size, config.mask_weight * _known_per_chosen(batch), np.float32
                )
        yield batch


def _known_per_chosen(batch: dict[str, NDArray[Any]]) -> float:
    """The step divides by the number of targets. This turns that into a mean over the chosen bases."""
    targets = batch["targets"]
    known = ~np.isnan(targets) if targets.dtype.kind == "f" else targets != IGNORED
    return int(known.sum()) / max(int((batch["labels"] != IGNORED).sum()), 1)


def _group(module: MaskedModel, rows: Split, stop: int) -> _Group:
    lengths = np.array([len(sequence) for sequence in rows.sequences])
    filled = np.arange(stop) < lengths[:, None]
    ids = np.full(filled.shape, module.tokenizer.pad_id, np.uint8)
    ids[filled] = module.tokenizer.encode("".join(rows.sequences))
    targets = rows.targets
    if targets.dtype == object:
        targets = np.full(filled.shape, IGNORED, np.int32)
        targets[filled] = rows.flat_targets
    return _Group(
        ids, lengths, targets.astype(np.float32 if targets.dtype.kind == "f" else np.int32), lengths[:0]
    )
