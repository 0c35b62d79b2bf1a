"""The open reading frames of one strand, and the starts that each could have."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.codons import Bases, GeneticCode, N, codons_of

SHORTEST_GENE = 60
SHORTEST_GAP = 10
"""A run of this many unknown bases ends a gene. Shorter ones are read as unknown amino acids."""
CONTEXT = range(-40, 9)
"""The bases around a start codon's first that a candidate keeps."""

_HOPELESS_STOP, _HOPELESS_SHARE = -7.0, 1e-4
_SUREST_CODON = 6.0
"""Log-odds are cut off here, so that no short stretch outvotes the rest of a gene."""


class Molecule(NamedTuple):
    name: str
    bases: Bases
    is_circular: bool


class Candidates(NamedTuple):
    """One entry for each possible gene. Those of one frame are neighbours, the longest first."""

    start: NDArray[np.intp]
    stop: NDArray[np.intp]
    """Past the stop codon, or past the last whole codon of an open end."""
    open_start: NDArray[np.bool_]
    """The gene begins beyond the contig's end or within a gap."""
    open_stop: NDArray[np.bool_]
    start_probability: NDArray[np.float32]
    stop_score: NDArray[np.float32]
    coding_score: NDArray[np.float32]
    """The mean of the codons' log-odds."""
    context: Bases
    is_first: NDArray[np.bool_]
    """Of its frame."""

    @property
    def frames(self) -> NDArray[np.intp]:
        """The number of each one's frame."""
        return np.cumsum(self.is_first) - 1

    def take(self, chosen: NDArray | slice) -> "Candidates":
        fields: list[Any] = [field[chosen] for field in self]
        taken = Candidates(*fields)
        return taken._replace(is_first=np.diff(self.frames[chosen], prepend=-1) != 0)

    def shares(self, scores: NDArray) -> NDArray:
        """The softmax within each frame."""
        frames = self.frames
        return np.exp(scores - np.logaddexp.reduceat(scores, np.flatnonzero(self.is_first))[frames])


def sigmoid(x: NDArray) -> NDArray[np.float32]:
    return np.exp(-np.logaddexp(0, -x.astype(np.float32)))


def find_candidates(bases: Bases, scores: NDArray[np.floating], code: GeneticCode) -> Candidates:
    """Those that the network gives a chance. `scores` is (3, length), from `codon_scores`."""
    # The three frames in a row, each closed by a codon that runs off the end.
    bases, scores = np.append(bases, np.uint8(N)), np.pad(scores, [(0, 0), (0, 1)])
    places = np.concatenate([np.arange(frame, len(bases), 3) for frame in range(3)])
    codons = codons_of(bases)[places]
    is_edge = _unreadable(bases)[places]
    is_end = is_edge | code.stops[codons]
    follows_edge = np.roll(is_edge, 1)

    first = np.flatnonzero((code.starts[codons] | follows_edge) & ~is_end)
    ends = np.flatnonzero(is_end)
    last = ends[np.searchsorted(ends, first)]
    stop = places[last] + 3 * ~is_edge[last]
    long_enough = stop - places[first] >= SHORTEST_GENE
    first, last, stop = first[long_enough], last[long_enough], stop[long_enough]
    start, open_stop = places[first], is_edge[last]

    coding = np.clip(scores[0].astype(np.float32)[places], -_SUREST_CODON, _SUREST_CODON)
    before = np.cumsum(coding, dtype=np.float64) - coding
    coding_score = ((before[last] - before[first]) / (last - first)).astype(np.float32)
    here = sigmoid(scores[1, start]) * code.starts[codons[first]]
    # A first codon that is coding, and no start, belongs to a gene that began earlier.
    earlier = (sigmoid(coding[first]) - here) * follows_edge[first]
    candidates = Candidates(
        start,
        stop,
        open_start=follows_edge[first] & (earlier >= here),
        open_stop=open_stop,
        start_probability=np.maximum(np.maximum(here, earlier), 1e-9),
        stop_score=np.where(open_stop, coding_score, scores[2, places[last]]).astype(np.float32),
        coding_score=coding_score,
        context=np.zeros((len(start), 0), np.uint8),
        is_first=np.diff(last, prepend=-1) != 0,
    )
    shares = candidates.shares(np.log(candidates.start_probability))
    kept = candidates.take((candidates.stop_score > _HOPELESS_STOP) & (shares > _HOPELESS_SHARE))
    return kept._replace(context=bases.take(kept.start[:, None] + CONTEXT, mode="clip"))


def _unreadable(bases: Bases) -> NDArray[np.bool_]:
    """Whether the codon at each position touches a gap or the last base, which is a filler."""
    changes = np.flatnonzero(np.diff(bases == N, prepend=False, append=False)).reshape(-1, 2)
    unreadable = np.zeros(len(bases), bool)
    for start, stop in changes[changes[:, 1] - changes[:, 0] >= SHORTEST_GAP]:
        unreadable[max(start - 2, 0) : stop] = True
    unreadable[-3:] = True
    return unreadable
