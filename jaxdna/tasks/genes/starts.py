"""Learning what one genome's start sites look like, from the genes that the network is sure of.

Species differ in their ribosome-binding sites, promoters and start codons, and a window shows the
network only a few of each. A small model of all of a genome's starts settles its close calls.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

from jaxdna.tasks.genes.frames import CONTEXT, Candidates

_BINDING_SITE_BINS = (range(-18, -14), range(-14, -12), range(-12, -10), range(-10, -8), range(-8, -6))
"""Where a word of four bases begins, counted from the start codon. Each range shares its weights."""
_WORDS = [(3, [0]), *((1, [i]) for i in CONTEXT if not 0 <= i < 3), *((4, x) for x in _BINDING_SITE_BINS)]
"""The size of a word, and the offsets at which it is read."""
_PRIOR = 20.0
"""The pull of each weight towards zero, under which a few genes teach next to nothing."""
_SURE_STOP = 1.0
_MOST_CANDIDATES = 200_000


def fit_motif(candidates: Candidates) -> NDArray[np.float64]:
    """The weights of a softmax over each frame's starts that best gives the network's own choices."""
    sure = candidates.take((candidates.stop_score > _SURE_STOP) & _has_whole_frame(candidates))
    sure = sure.take(slice(_MOST_CANDIDATES))
    features, targets = _features(sure), sure.shares(np.log(sure.start_probability))

    def loss_and_gradient(weights: NDArray) -> tuple[float, NDArray]:
        shares = sure.shares(features @ weights)
        loss = _PRIOR / 2 * weights @ weights - targets @ np.log(shares + 1e-30)
        return loss, _PRIOR * weights + features.T @ (shares - targets)

    zeros = np.zeros(features.shape[1])
    return optimize.minimize(loss_and_gradient, zeros, jac=True, method="L-BFGS-B", options={"maxiter": 30}).x


def motif_scores(candidates: Candidates, weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Zero throughout a frame that may begin out of sight, where there is nothing to compare with."""
    return (_features(candidates) @ weights) * _has_whole_frame(candidates)


def _has_whole_frame(candidates: Candidates) -> NDArray[np.bool_]:
    return np.bincount(candidates.frames, candidates.open_start)[candidates.frames] == 0


def _features(candidates: Candidates) -> sparse.csr_array:
    """A row for each candidate, with a one for each word of its context. N reads as A."""
    bases, columns, width = candidates.context.astype(np.int32) % 4, [], 0
    for size, offsets in _WORDS:
        digits = 4 ** np.arange(size, dtype=np.int32)
        columns += [width + bases[:, offset - CONTEXT.start :][:, :size] @ digits for offset in offsets]
        width += 4**size
    ones = np.stack(columns, axis=1).ravel()
    row_starts = np.arange(len(bases) + 1) * len(columns)
    return sparse.csr_array((np.ones(len(ones)), ones, row_starts), (len(bases), width))
