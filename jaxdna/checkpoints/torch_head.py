"""A task's head in a Hugging Face folder: transformers' usual `classifier`, `id2label` and `problem_type`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import PyTree

from jaxdna import presets
from jaxdna.checkpoints.checkpoint import check_head
from jaxdna.data.tokenizer import Tokenizer
from jaxdna.errors import UserError
from jaxdna.models.head import Head, HeadConfig

WEIGHT, BIAS = "classifier.weight", "classifier.bias"

_PROBLEM_TYPES = {
    "classes": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regression": "regression",
}


def auto_class(head: Head | None) -> str:
    """The Auto class that loads the whole model."""
    if head is None:
        return "AutoModelForMaskedLM"
    return f"AutoModelFor{'Token' if head.config.task == 'per-base' else 'Sequence'}Classification"


def head_settings(config: HeadConfig, tokenizer: Tokenizer) -> dict[str, Any]:
    return {
        "id2label": {str(number): label for number, label in enumerate(config.labels)},
        "label2id": {label: number for number, label in enumerate(config.labels)},
        "problem_type": _PROBLEM_TYPES.get(config.task),
        "classifier_pooling": config.pool,
        "classifier_strand": config.strand,
        "label_groups": list(config.groups),
        "complement_token_ids": list(tokenizer.complement),
    }


def head_tensors(head: Head | None) -> dict[str, np.ndarray]:
    if head is None:
        return {}
    return {WEIGHT: np.asarray(head.params["kernel"]).T.copy(), BIAS: np.array(head.params["bias"])}


def read_head(theirs: Mapping[str, Any], tensors: Mapping[str, Any], variables: PyTree, where: str) -> Head:
    """The head of a folder that has both of its tensors, whether jaxdna or transformers saved it."""
    params = {"kernel": np.asarray(tensors[WEIGHT]).T.copy(), "bias": np.asarray(tensors[BIAS])}
    count, names = params["bias"].size, theirs.get("id2label")
    # transformers leaves its default names out of the file.
    names = {str(number): f"LABEL_{number}" for number in range(count)} if names is None else names
    if not isinstance(names, Mapping) or names.keys() != set(map(str, range(count))):
        raise UserError(f"{where}: id2label must name each of the classifier's {count} outputs")
    tasks = {problem: task for task, problem in _PROBLEM_TYPES.items()}
    task = tasks.get(str(theirs.get("problem_type")), "regression" if count == 1 else "classes")
    settings = {
        "task": "per-base" if "TokenClassification" in str(theirs.get("architectures")) else task,
        "labels": [str(names[str(number)]) for number in range(count)],
        "groups": theirs.get("label_groups", ()),
        "pool": theirs.get("classifier_pooling", "mean"),
        "strand": theirs.get("classifier_strand", "forward"),
    }
    head = Head(presets.validate(HeadConfig, settings, where), params)
    check_head(head, variables, where)
    return head
