"""A head's predictions for the records of an input, as the rows of a table."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from jaxdna.models.base import MaskedModel
from jaxdna.models.head import Head, HeadConfig
from jaxdna.tasks.batching import OnProgress
from jaxdna.tasks.head_logits import Readable, head_parts
from jaxdna.tasks.inputs import Input, Tape


class Prediction(NamedTuple):
    number: int
    id: str
    start: int
    outputs: NDArray[np.float32]
    """One row, or from a per-base head, one for each of some bases from `start` on."""


def predictions(
    module: MaskedModel, variables: PyTree, head: Head, source: Input, on_progress: OnProgress | None = None
) -> Iterator[Prediction]:
    """In order, and never more than a window's at a time."""
    waiting: dict[int, str] = {}

    def readables() -> Iterator[Readable]:
        for number, sequence in enumerate(source.sequences):
            waiting[number] = sequence.id
            yield sequence.length, Tape(sequence, module.tokenizer).read

    expected = source.expected(module.config.context, head.config.strands)
    name, start = "", 0
    for number, logits in head_parts(module, variables, head, readables(), on_progress, expected=expected):
        if number in waiting:
            name, start = waiting.pop(number), 0
        outputs = head.outputs(np.atleast_2d(logits))
        yield Prediction(number, name, start, outputs)
        start += len(outputs)


def table_columns(config: HeadConfig) -> dict[str, type]:
    prefix = "predicted_" if config.task == "regression" else "p_"
    columns: dict[str, type] = {"id": str, "position": int} if config.task == "per-base" else {"id": str}
    if config.task != "regression":
        columns["prediction"] = str
    return columns | {prefix + label: float for label in config.labels}


def table_rows(config: HeadConfig, prediction: Prediction) -> Iterator[tuple[Any, ...]]:
    """Positions count from 1."""
    outputs = prediction.outputs
    columns: list[Any] = [[prediction.id] * len(outputs)]
    if config.task == "per-base":
        columns.append(range(prediction.start + 1, prediction.start + 1 + len(outputs)))
    if config.task != "regression":
        columns.append(called_labels(config, outputs))
    return zip(*columns, *outputs.T.tolist(), strict=True)


def called_labels(config: HeadConfig, outputs: NDArray[np.float32]) -> list[str]:
    """For each row, the likeliest class of each softmax and each label above 0.5, joined by `;`."""
    calls = []
    for group in config.slices:
        names, own = np.array(config.labels[group], object), outputs[:, group]
        calls.append(names[own.argmax(axis=1)] if len(names) > 1 else np.where(own[:, 0] > 0.5, names, ""))
    return [";".join(filter(None, row)) for row in zip(*calls, strict=True)]
