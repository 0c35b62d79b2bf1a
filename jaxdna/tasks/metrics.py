"""How well predictions agree with labels. A metric that the data leave undefined is NaN."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from sklearn import metrics


def auroc(truth: ArrayLike, scores: ArrayLike) -> float:
    """`truth` is 0 or 1, and a higher score stands for 1."""
    return float(metrics.roc_auc_score(truth, scores)) if _varies(truth) else math.nan


def auprc(truth: ArrayLike, scores: ArrayLike) -> float:
    """The average precision, with no interpolation."""
    return float(metrics.average_precision_score(truth, scores)) if _varies(truth) else math.nan


def spearman(truth: ArrayLike, scores: ArrayLike) -> float:
    return float(stats.spearmanr(truth, scores).statistic) if _varies(truth) and _varies(scores) else math.nan


def pearson(truth: ArrayLike, scores: ArrayLike) -> float:
    if not (_varies(truth) and _varies(scores)):
        return math.nan
    with warnings.catch_warnings(action="ignore", category=stats.NearConstantInputWarning):
        return float(stats.pearsonr(np.asarray(truth, float), np.asarray(scores, float)).statistic)


def mcc(truth: ArrayLike, predicted: ArrayLike) -> float:
    """Matthews' correlation of class numbers. As in scikit-learn, it is 0 if either side is constant."""
    return float(metrics.matthews_corrcoef(truth, predicted)) if _varies(truth) else 0.0


def macro_f1(truth: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Over the classes that occur on either side. With `weights`, the pairs can be a table of counts."""
    return float(metrics.f1_score(truth, predicted, average="macro", sample_weight=weights, zero_division=0))


def classification(truth: NDArray[np.integer], probabilities: NDArray[np.floating]) -> dict[str, float]:
    """From class numbers and an (n, classes) array.

    With two classes, the areas are those of class 1; with more, the mean of each against the rest.
    """
    predicted, classes = probabilities.argmax(axis=1), probabilities.shape[1]
    positives = [1] if classes == 2 else range(classes)
    return {
        "mcc": mcc(truth, predicted),
        "accuracy": float(np.mean(truth == predicted)),
        "f1": macro_f1(truth, predicted),
        "auroc": _mean([auroc(truth == k, probabilities[:, k]) for k in positives]),
        "auprc": _mean([auprc(truth == k, probabilities[:, k]) for k in positives]),
        "cross_entropy": _surprise(probabilities[np.arange(len(truth)), truth]),
    }


def multilabel(truth: NDArray[np.floating], probabilities: NDArray[np.floating]) -> dict[str, float]:
    """Means over the labels, from two (n, labels) arrays. A NaN in `truth` is left out."""
    return _means(
        [
            classification(known.astype(int), np.stack([1 - p, p], axis=1))
            | {"f1": float(metrics.f1_score(known, p > 0.5, zero_division=0))}
            for known, p in _known_columns(truth, probabilities)
        ]
    )


def regression(truth: NDArray[np.floating], predicted: NDArray[np.floating]) -> dict[str, float]:
    """Means over the targets, from two (n, targets) arrays. A NaN in `truth` is left out."""
    return _means(
        [
            {
                "pearson": pearson(known, values),
                "spearman": spearman(known, values),
                "r2": float(metrics.r2_score(known, values)) if _varies(known) else math.nan,
                "rmse": float(metrics.root_mean_squared_error(known, values)),
                "mae": float(metrics.mean_absolute_error(known, values)),
            }
            for known, values in _known_columns(truth, predicted)
        ]
    )


def mean_over_columns(measure: Callable[[Any, Any], float], truth: NDArray, predicted: NDArray) -> float:
    """One metric's mean over the columns in which it is defined. A NaN in `truth` is left out."""
    return _mean([measure(*column) for column in _known_columns(truth, predicted)])


def spread(values: Sequence[float]) -> dict[str, Any]:
    """The mean of several runs, their standard deviation, and the mean's 95% Student-t interval."""
    mean = float(np.mean(values))
    if len(values) < 2:
        return {"mean": mean, "std": math.nan, "interval": [math.nan, math.nan]}
    std = float(np.std(values, ddof=1))
    half = float(stats.t.ppf(0.975, len(values) - 1)) * std / math.sqrt(len(values))
    return {"mean": mean, "std": std, "interval": [mean - half, mean + half]}


def _varies(values: ArrayLike) -> bool:
    values = np.asarray(values)
    return bool(values.size and (values != values.flat[0]).any())


def _surprise(probabilities: NDArray[np.floating]) -> float:
    floor = np.finfo(probabilities.dtype).eps
    return float(-np.log(np.maximum(probabilities, floor), dtype=np.float64).mean())


def _mean(values: Sequence[float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    return sum(defined) / len(defined) if defined else math.nan


def _known_columns(truth: NDArray, predicted: NDArray) -> list[tuple[NDArray, NDArray]]:
    known = ~np.isnan(truth)
    return [(truth[rows, k], predicted[rows, k]) for k, rows in enumerate(known.T) if rows.any()]


def _means(columns: list[dict[str, float]]) -> dict[str, float]:
    return {name: _mean([column[name] for column in columns]) for name in columns[0]}
