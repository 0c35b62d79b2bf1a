"""From the network's scores to the best consistent set of genes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.codons import Bases, GeneticCode, reverse_complement
from jaxdna.tasks.genes.frames import Candidates, Molecule, find_candidates, sigmoid

LONGEST_OVERLAP = 120
_LONGEST_GENE = 100_000
"""That may cross the origin."""
_FLOOR = 1e-9


class Weights(NamedTuple):
    """The decoder's constants, chosen on genera that the network had not seen."""

    coding_for_start: float = 0.0
    coding: float = 0.5
    stop: float = 0.5
    start: float = 0.0
    length: float = 0.0
    bias: float = 0.0


WEIGHTS = Weights()


class Calls(NamedTuple):
    """Genes of one contig, in the coordinates of its forward strand."""

    start: NDArray[np.intp]
    stop: NDArray[np.intp]
    is_reverse: NDArray[np.bool_]
    open_start: NDArray[np.bool_]
    open_stop: NDArray[np.bool_]
    probability: NDArray[np.float32]
    start_probability: NDArray[np.float32]

    def take(self, chosen: NDArray) -> "Calls":
        return Calls(*(field[chosen] for field in self))


def best_starts(candidates: Candidates, weights: Weights) -> tuple[Candidates, NDArray, NDArray]:
    """Each frame's best candidate, its share of the frame's probability, and that probability."""
    frame = np.cumsum(np.diff(candidates.stop, prepend=-1) != 0) - 1
    firsts = np.flatnonzero(np.diff(frame, prepend=-1))
    score = np.log(candidates.start_probability + _FLOOR) + weights.coding_for_start * candidates.coding_score
    best = np.lexsort((-score, frame))[firsts]
    share = 1 / np.bincount(frame, np.exp(score - score[best][frame]))
    return candidates.take(best), share, np.bincount(frame, candidates.start_probability)


def evidence(best: Candidates, mass: NDArray) -> NDArray:
    codons = (best.stop - best.start) / 3
    return np.stack(
        [
            best.coding_score / codons,
            best.stop_score,
            np.log(mass + 1e-4),
            np.log(codons / 100),
            np.ones(len(mass)),
        ],
        1,
    )


def decode(
    scored: Iterable[tuple[Molecule, NDArray]], code: GeneticCode, weights: Weights = WEIGHTS
) -> Iterator[tuple[Molecule, Calls]]:
    """The genes of each molecule that `scan` has scored."""
    for molecule, scores in scored:
        length = len(molecule.bases)
        turn = min(length, _LONGEST_GENE) * molecule.is_circular
        bases, scores = (
            np.pad(molecule.bases, turn, "wrap"),
            np.pad(scores, [(0, 0), (0, 0), (turn, turn)], "wrap"),
        )
        calls = _decode_line(bases, scores, code, weights)
        if molecule.is_circular:
            end = np.where(calls.is_reverse, calls.start, calls.stop - 1) - turn
            calls = calls.take((end >= 0) & (end < length) & (calls.stop - calls.start <= length))
            start = (calls.start - turn) % length
            calls = calls._replace(start=start, stop=start + calls.stop - calls.start).take(np.argsort(start))
        yield molecule, calls


def _decode_line(bases: Bases, scores: NDArray, code: GeneticCode, weights: Weights) -> Calls:
    sides = []
    for side, own in enumerate((bases, reverse_complement(bases))):
        best, share, mass = best_starts(find_candidates(own, scores[side], code), weights)
        probability = sigmoid(evidence(best, mass) @ np.array(weights[1:]))
        span = (len(bases) - best.stop, len(bases) - best.start) if side else best[:2]
        calls = Calls(
            *span, np.full(len(share), bool(side)), best.open_start, best.open_stop, probability, share
        )
        sides.append(calls.take(probability > 0.5))
    calls = Calls(*map(np.concatenate, zip(*sides, strict=True)))
    return calls.take(consistent(calls.start, calls.stop, calls.probability - 0.5))


def consistent(start: NDArray, stop: NDArray, gain: NDArray) -> NDArray[np.intp]:
    """The genes of the greatest total gain whose cores do not overlap, from left to right."""
    trim = np.minimum(LONGEST_OVERLAP // 2, (stop - start - 1) // 2)
    order = np.argsort(stop - trim, kind="stable")
    fitting = np.searchsorted((stop - trim)[order], (start + trim)[order], side="right").tolist()
    totals = [0.0]
    for own, earlier in zip(gain[order].tolist(), fitting, strict=True):
        totals.append(max(totals[-1], totals[earlier] + own))
    chosen, count = [], len(order)
    while count:
        if totals[count] > totals[count - 1]:
            chosen.append(order[count - 1])
            count = fitting[count - 1]
        else:
            count -= 1
    return np.array(sorted(chosen, key=start.__getitem__), np.intp)
