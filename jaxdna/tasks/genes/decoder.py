"""From the network's scores to the best consistent set of genes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.codons import GeneticCode, reverse_complement
from jaxdna.tasks.genes.frames import Candidates, Molecule, find_candidates, sigmoid
from jaxdna.tasks.genes.starts import fit_motif, motif_scores

LONGEST_OVERLAP = 120
_LONGEST_GENE = 100_000
"""That may cross the origin."""

# Chosen on four genera, with a network that had not seen them.
_MOTIF_WEIGHT = 0.4
_STOP_WEIGHT, _CODING_WEIGHT, _START_WEIGHT, _LENGTH_WEIGHT, _BIAS = 0.3, 0.2, 0.5, 0.6, 0.6
_THRESHOLD = 0.6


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


def decode(scored: Iterable[tuple[Molecule, NDArray]], code: GeneticCode) -> Iterator[tuple[Molecule, Calls]]:
    """The genes of each molecule of one genome, given the scores from `scan`."""
    molecules, strands = [], []
    for molecule, scores in scored:
        # A circle is read as a line that goes on past both its ends.
        turn = _turn(molecule)
        bases = np.pad(molecule.bases, turn, "wrap")
        for own, own_scores in zip((bases, reverse_complement(bases)), scores, strict=True):
            strands.append(find_candidates(own, np.pad(own_scores, [(0, 0), (turn, turn)], "wrap"), code))
        molecules.append(molecule)
    if not molecules:
        return
    motif = fit_motif(Candidates(*map(np.concatenate, zip(*strands, strict=True))))
    for molecule, forward, reverse in zip(molecules, strands[::2], strands[1::2], strict=True):
        length = len(molecule.bases) + 2 * _turn(molecule)
        both: list[Any] = [
            _best_of_each_frame(forward, motif),
            _mirrored(_best_of_each_frame(reverse, motif), length),
        ]
        calls = Calls(*map(np.concatenate, zip(*both, strict=True)))
        calls = calls.take(calls.probability > _THRESHOLD)
        calls = calls.take(consistent(calls.start, calls.stop, calls.probability - _THRESHOLD))
        yield molecule, _once_around(calls, molecule) if molecule.is_circular else calls


def _best_of_each_frame(candidates: Candidates, motif: NDArray) -> Calls:
    shares = candidates.shares(
        np.log(candidates.start_probability) + _MOTIF_WEIGHT * motif_scores(candidates, motif)
    )
    chosen = np.lexsort((-shares, candidates.frames))[candidates.is_first]
    best = candidates.take(chosen)
    log_odds = (
        _STOP_WEIGHT * best.stop_score
        + _CODING_WEIGHT * best.coding_score
        + _START_WEIGHT * np.log(np.bincount(candidates.frames, candidates.start_probability) + 1e-4)
        + _LENGTH_WEIGHT * np.log((best.stop - best.start) / 300)
        + _BIAS
    )
    is_reverse = np.zeros(len(chosen), bool)
    return Calls(
        best.start, best.stop, is_reverse, best.open_start, best.open_stop, sigmoid(log_odds), shares[chosen]
    )


def _mirrored(calls: Calls, length: int) -> Calls:
    return calls._replace(start=length - calls.stop, stop=length - calls.start, is_reverse=~calls.is_reverse)


def _turn(molecule: Molecule) -> int:
    return min(len(molecule.bases), _LONGEST_GENE) * molecule.is_circular


def _once_around(calls: Calls, circle: Molecule) -> Calls:
    """Of each gene's copies, the one that ends on the circle itself."""
    length, turn = len(circle.bases), _turn(circle)
    end = np.where(calls.is_reverse, calls.start, calls.stop - 1) - turn
    calls = calls.take((end >= 0) & (end < length) & (calls.stop - calls.start <= length))
    start = (calls.start - turn) % length
    return calls._replace(start=start, stop=start + calls.stop - calls.start).take(np.argsort(start))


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
