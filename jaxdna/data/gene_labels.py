"""What the gene finder should say of each base, on each strand."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.codons import Bases, GeneticCode, codons_of, reverse_complement
from jaxdna.data.genes import Span

UNKNOWN = -1
FIXED, NON_CODING, CODON = range(3)
FRAME_NUMBERS = 64

_BEFORE_START, _AFTER_START = 21, 15
"""The ribosome's footprint, where the bases matter and not just the amino acids."""
_DOUBTFUL_BASES = 120
"""How far into a gene its true start may lie, if the annotated one is doubtful."""


class Labels(NamedTuple):
    """int8 arrays with a value for each base. A codon's value stands at its first base."""

    phase: Any
    """0 outside genes, the codon position 1, 2 or 3, or `UNKNOWN`."""
    start: Any
    """1 at a gene's start codon, else 0 or `UNKNOWN`."""
    stop: Any
    frame: Any
    """A number from 1 that the codons of one gene share, back to the stop codon before it; else 0."""
    freedom: Any
    """Where the bases may change and leave the labels true: `NON_CODING`, a `CODON`, or `FIXED`."""


def label_contig(
    bases: Bases,
    genes: Iterable[Span],
    pseudogenes: Iterable[Span],
    code: GeneticCode,
    trust_starts: bool = True,
) -> NDArray[np.int8]:
    """(strand, field of `Labels`, base), with each strand from its own 5' end.

    A pseudogene has no start or stop, and its phases are unknown. A gene that is no plain open reading
    frame, such as a partial or frameshifted one, is unknown altogether.
    """
    length, genes, pseudogenes = len(bases), list(genes), list(pseudogenes)
    labels = np.zeros((2, len(Labels._fields), length), np.int8)
    cover, fixed = np.zeros((2, 2, length), np.int8)
    for side, (strand, own) in enumerate((("+", bases), ("-", reverse_complement(bases)))):
        track = Labels(*labels[side])
        for places in _places(pseudogenes, strand, length):
            track.phase[places] = UNKNOWN
            fixed[side, places] = 1
        codons = codons_of(np.concatenate([own, own[:2]]))
        for number, places in enumerate(_places(genes, strand, length)):
            cover[side, places] += 1
            if not _is_open_frame(codons[places[::3]], len(places), code):
                track.phase[places] = track.start[places] = track.stop[places] = UNKNOWN
                fixed[side, places] = 1
                continue
            track.phase[places] = np.arange(len(places)) % 3 + 1
            track.stop[places[-3]] = 1
            track.freedom[places[:-3:3]] = CODON
            fixed[side, (places[0] + np.arange(-_BEFORE_START, _AFTER_START)) % length] = 1
            first = _frame_begins(codons, places[0], length, code)
            if trust_starts:
                track.start[places[0]] = 1
                track.frame[np.arange(first, places[0] + len(places) - 3, 3) % length] = (
                    number % FRAME_NUMBERS + 1
                )
            else:
                doubtful = np.arange(first, places[0] + min(_DOUBTFUL_BASES, len(places) - 3)) % length
                track.phase[doubtful[track.phase[doubtful] == 0]] = UNKNOWN
                track.phase[places[:_DOUBTFUL_BASES]] = UNKNOWN
        if not trust_starts:
            track.start[:] = UNKNOWN
    for side in (0, 1):
        covered = cover[side] + cover[1 - side, ::-1]
        loose = (fixed[side] | fixed[1 - side, ::-1]) == 0
        alone = loose & (covered == 1)
        freedom = Labels(*labels[side]).freedom
        freedom *= alone & np.roll(alone, -1) & np.roll(alone, -2)
        freedom[loose & (covered == 0)] = NON_CODING
    return labels


def _places(spans: list[Span], strand: str, length: int) -> Iterable[NDArray[np.intp]]:
    """Each span's positions on its own strand. Where genes overlap, the later one's labels win."""
    own = [
        x[1:3] if strand == "+" else (length - x.stop, length - x.start) for x in spans if x.strand == strand
    ]
    return (np.arange(start, stop) % length for start, stop in sorted(own))


def _is_open_frame(codons: NDArray[np.uint8], length: int, code: GeneticCode) -> bool:
    stops = code.stops[codons]
    return bool(length % 3 == 0 and code.starts[codons[0]] and stops[-1] and stops.sum() == 1)


def _frame_begins(codons: NDArray[np.uint8], start: int, length: int, code: GeneticCode) -> int:
    """The codon after the last stop before `start`, looking back 500 codons at most."""
    before = start - 3 * np.arange(1, 501)
    stops = code.stops[codons[before % length]]
    return int(before[np.argmax(stops)] + 3 if stops.any() else before[-1])
