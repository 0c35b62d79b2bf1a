"""The metrics of each kind of supervised task, and which of them chooses among candidates."""

import math
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from jaxdna.data.labels import Task
from jaxdna.data.masking import IGNORED
from jaxdna.errors import UserError
from jaxdna.tasks import metrics

_OF_CLASSES = ("mcc", "accuracy", "f1", "auroc", "auprc", "cross_entropy")
_OF_VALUES = ("rmse", "mae", "pearson", "spearman", "r2")
_LOWER_IS_BETTER = ("cross_entropy", "rmse", "mae")


def task_metrics(task: Task, targets: NDArray[Any], outputs: NDArray[Any]) -> dict[str, float]:
    """For `per-base`, both arrays have a row for each base."""
    if task == "regression":
        return metrics.regression(targets, outputs)
    if task == "multilabel":
        return metrics.multilabel(targets, outputs)
    known = targets != IGNORED
    if not known.any():
        raise UserError("no base of the validation or test split has a label; label some")
    return metrics.classification(targets[known], outputs[known])


def deciding_metric(task: Task, wanted: str | None = None) -> str:
    available = _OF_VALUES if task == "regression" else _OF_CLASSES
    if wanted is not None and wanted not in available:
        raise UserError(f"the task {task} has no metric {wanted!r}; choose one of {', '.join(available)}")
    return wanted or ("auprc" if task == "multilabel" else available[0])


def merit(scores: Mapping[str, float], metric: str) -> tuple[float, float]:
    """Larger is better. The loss breaks ties, as when every prediction is still the same class."""
    value = -scores[metric] if metric in _LOWER_IS_BETTER else scores[metric]
    return -math.inf if math.isnan(value) else value, -scores["rmse" if "rmse" in scores else "cross_entropy"]
