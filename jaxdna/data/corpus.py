"""A data config made concrete: its stores, and which of their bases train and which are held out."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdna.data import intervals
from jaxdna.data.bed import BedRegions, locate_bed
from jaxdna.data.building import open_store
from jaxdna.data.config import DataConfig, Source
from jaxdna.data.embedded import EMBEDDED_GENOME
from jaxdna.data.holding_out import Reserve, choose_held_out
from jaxdna.data.intervals import Intervals
from jaxdna.data.sequences import Progress
from jaxdna.data.store import Store
from jaxdna.data.windows import Windows
from jaxdna.errors import UserError

_SKIPPED = {
    "gap_bases": "bases in gaps",
    "outside_bed_bases": "bases outside the BED intervals",
    "reserved_bases": "bases of test rows or held out elsewhere",
    "absent_bed_rows": "BED rows on contigs that the genome lacks",
}


@dataclasses.dataclass(frozen=True)
class OpenSource:
    config: Source
    store: Store
    training: Windows
    held_out: Windows
    counts: dict[str, int]
    """Each base is under exactly one of the keys that end in `_bases`."""

    @property
    def weight(self) -> float:
        return self.config.weight or len(self.training)


@dataclasses.dataclass(frozen=True)
class Corpus:
    length: int
    sources: tuple[OpenSource, ...]

    @property
    def shares(self) -> list[float]:
        """Each source's share of the windows."""
        total = sum(source.weight for source in self.sources)
        return [source.weight / total for source in self.sources]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Covers all that decides the batches, and no path, name or time."""
        digest = hashlib.sha256(str(self.length).encode())
        for source, share in zip(self.sources, self.shares, strict=True):
            digest.update(f"{source.store.fingerprint} {share}".encode())
            for windows in (source.training, source.held_out):
                digest.update(hashlib.sha256(windows.regions.astype("<i8").tobytes()).digest())
        return digest.hexdigest()

    def summary(self) -> dict[str, Any]:
        """Counts of the bases used and skipped, in all and for each source."""
        sources = [
            {"path": source.config.path, "share": share, **source.counts}
            for source, share in zip(self.sources, self.shares, strict=True)
        ]
        totals = {key: sum(source.counts[key] for source in self.sources) for key in self.sources[0].counts}
        return {**totals, "sources": sources}

    def describe(self) -> list[str]:
        """A line of plain text for each source."""
        lines = []
        for source, share in zip(self.sources, self.shares, strict=True):
            counts = source.counts
            name = "E. coli K-12 (embedded)" if source.config == _EMBEDDED else source.config.path
            padding = 1 - counts["training_bases"] / (counts["windows"] * self.length)
            skipped = ", ".join(f"{counts[key]:,} {text}" for key, text in _SKIPPED.items() if counts[key])
            lines.append(
                f"{name}: {counts['training_bases']:,} bases to train on in {counts['windows']:,} windows "
                f"({padding:.1%} padding, {share:.1%} of the mix), {counts['held_out_bases']:,} held out; "
                f"skipped {skipped or 'nothing'}"
            )
        return lines


_EMBEDDED = Source(path=str(EMBEDDED_GENOME))


class _Split(NamedTuple):
    """A source on its own, before what other sources hold out is taken from its training regions."""

    source: Source
    store: Store
    usable: Intervals
    training: Intervals
    held_out: Intervals
    reserved: Intervals
    listed_bases: int
    absent_rows: int


def _split(source: Source, store: Store, config: DataConfig) -> _Split:
    if source.bed is None:
        bed = BedRegions(intervals.merge(store.spans), intervals.NOTHING, intervals.NOTHING, absent_rows=0)
        listed = bed.train
    else:
        bed = locate_bed(Path(source.bed).expanduser(), store)
        listed = intervals.merge(np.concatenate([bed.train, bed.valid, bed.test]))
    gaps = store.unknown_runs[np.diff(store.unknown_runs).ravel() >= config.min_gap]
    unavailable = intervals.merge(np.concatenate([gaps, bed.test]))
    training = intervals.subtract(bed.train, unavailable)
    if len(bed.valid):
        held_out = intervals.subtract(bed.valid, unavailable)
    else:
        held_out = choose_held_out(store, training, config.held_out)
    reserved = intervals.merge(np.concatenate([held_out, bed.test]))
    usable = intervals.subtract(listed, gaps)
    return _Split(
        source, store, usable, training, held_out, reserved, intervals.size(listed), bed.absent_rows
    )


def _open_source(split: _Split, reserve: Reserve, length: int) -> OpenSource:
    training = Windows(intervals.subtract(split.training, reserve.within(split.store)), length)
    training_bases, held_out_bases, usable_bases = map(
        intervals.size, (training.regions, split.held_out, split.usable)
    )
    counts = {
        "records": len(split.store.records),
        "bases": split.store.bases,
        "windows": len(training),
        "training_bases": training_bases,
        "held_out_bases": held_out_bases,
        "gap_bases": split.listed_bases - usable_bases,
        "outside_bed_bases": split.store.bases - split.listed_bases,
        "reserved_bases": usable_bases - training_bases - held_out_bases,
        "absent_bed_rows": split.absent_rows,
    }
    if not training_bases:
        causes = {"held_out_bases": "bases held out", **_SKIPPED}
        raise UserError(
            f"{split.source.path} leaves nothing to train on: it has "
            f"{', '.join(f'{counts[key]:,} {text}' for key, text in causes.items() if counts[key])}. "
            "Check the file, its BED intervals and data.held_out."
        )
    return OpenSource(split.source, split.store, training, Windows(split.held_out, length), counts)


def open_corpora(
    configs: Sequence[DataConfig], cache: Path | None = None, on_progress: Progress | None = None
) -> list[Corpus]:
    """The corpora of a run's stages. None trains on what any of them holds out."""

    @functools.cache
    def store_of(path: str, column: str | None) -> Store:
        return open_store(path, column=column, cache=cache, on_progress=on_progress)

    stages = [
        [
            _split(source, store_of(source.path, source.column), config)
            for source in config.sources or [_EMBEDDED]
        ]
        for config in configs
    ]
    reserve = Reserve((split.store, split.reserved) for splits in stages for split in splits)
    return [
        Corpus(config.length, tuple(_open_source(split, reserve, config.length) for split in splits))
        for config, splits in zip(configs, stages, strict=True)
    ]


def open_corpus(config: DataConfig, cache: Path | None = None, on_progress: Progress | None = None) -> Corpus:
    """Opens each source, building its store under `cache` if it is not a store already."""
    return open_corpora([config], cache, on_progress)[0]
