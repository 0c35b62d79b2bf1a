"""How well scores agree with labels, with intervals from resampling the labelled alleles or mutants."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxdna.tasks import bootstrap, metrics


def agreement(labels: ArrayLike, scores: ArrayLike, kinds: ArrayLike | None = None) -> dict[str, Any]:
    """AUROC and AUPRC if all labels are 0 or 1, and Spearman's correlation otherwise. NaN is left out.

    With several `kinds`, each is also reported alone: in ClinVar nearly every indel is pathogenic, so
    telling indels from SNVs would pass for skill.
    """
    labels, scores = np.asarray(labels, float), np.asarray(scores, float)
    known = ~(np.isnan(labels) | np.isnan(scores))
    labels, scores = labels[known], scores[known]
    binary = bool(np.isin(labels, (0, 1)).all())
    result = _figures(labels, scores, binary)
    if kinds is not None and len(names := np.unique(kinds := np.asarray(kinds)[known]).tolist()) > 1:
        result |= {name: _figures(labels[kinds == name], scores[kinds == name], binary) for name in names}
    return result


def _figures(labels: NDArray[np.float64], scores: NDArray[np.float64], binary: bool) -> dict[str, Any]:
    def spearman(drawn: NDArray[np.int64] | slice) -> dict[str, float]:
        return {"spearman": metrics.spearman(labels[drawn], scores[drawn])}

    figures: dict[str, float] = {"labelled": len(labels)}
    if not binary:
        return figures | spearman(slice(None)) | {"intervals": bootstrap.intervals(spearman, len(labels))}
    figures["damaging"] = int(labels.sum())
    figures |= {"auroc": metrics.auroc(labels, scores), "auprc": metrics.auprc(labels, scores)}
    return figures | {"intervals": bootstrap.intervals(areas_of_draws(labels, scores), len(labels))}


def areas_of_draws(
    labels: NDArray[np.float64], scores: NDArray[np.float64]
) -> Callable[[NDArray[np.int64]], dict[str, float]]:
    """scikit-learn's two areas from one sort. It would sort and validate again for each of 1,000 draws."""
    thresholds, ranks = np.unique(-scores, return_inverse=True)
    cells = 2 * ranks + labels.astype(np.int64)

    def areas(drawn: NDArray[np.int64]) -> dict[str, float]:
        benign, damaging = np.bincount(cells[drawn], minlength=2 * len(thresholds)).reshape(-1, 2).T
        if not (benign.any() and damaging.any()):
            return {"auroc": math.nan, "auprc": math.nan}
        found, false_alarms = damaging.cumsum(), benign.cumsum()
        precision = found / np.maximum(found + false_alarms, 1)
        return {
            "auroc": float((benign * (found - damaging / 2)).sum() / found[-1] / false_alarms[-1]),
            "auprc": float((damaging * precision).sum() / found[-1]),
        }

    return areas
