"""Linear models on fixed features, with the penalty chosen on validation data."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_limits

from jaxdna.data.datasets import Dataset
from jaxdna.tasks.task_metrics import merit, task_metrics

_ITERATIONS = 500


class Fit(NamedTuple):
    c: float
    """The inverse of the penalty, as in scikit-learn."""
    scores: dict[str, dict[str, float]]
    """Of `dev`, and of `test` if there is one."""
    outputs: dict[str, NDArray[np.float64]]


def fit_linear(
    dataset: Dataset, features: Mapping[str, Any], candidates: Sequence[float], metric: str
) -> Fit:
    """Logistic regression, or ridge regression for measurements. `features` has a matrix for each split."""

    def scored(predict: Callable[[Any], NDArray], split: str) -> dict[str, float]:
        return task_metrics(dataset.task, dataset.splits[split].targets, predict(features[split]))

    # NumPy and SciPy each bring a pool of threads, and the two fight over products this small.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fits = {c: _fit(dataset, features["train"], c) for c in candidates}
    c = max(fits, key=lambda c: merit(scored(fits[c], "dev"), metric))
    splits = [split for split in dataset.splits if split != "train"]
    return Fit(c, {s: scored(fits[c], s) for s in splits}, {s: fits[c](features[s]) for s in splits})


def _fit(dataset: Dataset, features: Any, c: float) -> Callable[[Any], NDArray]:
    targets = dataset.train.targets
    if dataset.task == "classes":
        model = LogisticRegression(C=c, max_iter=_ITERATIONS).fit(features, targets)

        def probabilities(rows: Any) -> NDArray:
            # A fold or a sample may lack a rare class.
            outputs = np.zeros((rows.shape[0], len(dataset.labels)))
            outputs[:, model.classes_] = model.predict_proba(rows)
            return outputs

        return probabilities
    known = ~np.isnan(targets)
    columns = [_fit_column(dataset, features[rows], targets[rows, k], c) for k, rows in enumerate(known.T)]
    return lambda rows: np.stack([column(rows) for column in columns], axis=1)


def _fit_column(dataset: Dataset, features: Any, targets: NDArray, c: float) -> Callable[[Any], NDArray]:
    if len(set(targets)) < 2:
        return lambda rows: np.full(rows.shape[0], targets.max(initial=0))
    if dataset.task == "regression":
        return Ridge(alpha=1 / c).fit(features.astype(float), targets).predict
    model = LogisticRegression(C=c, max_iter=_ITERATIONS).fit(features, targets)
    return lambda rows: model.predict_proba(rows)[:, 1]
