"""`jaxdna.predict`."""

import contextlib
import itertools
import operator
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxdna.errors import UserError
from jaxdna.jobs.opening import ModelSource, open_model
from jaxdna.model import Model
from jaxdna.progress import ProgressBar, ReadingBar, no_progress_bar, no_reading_bar
from jaxdna.tasks.head_logits import require_head
from jaxdna.tasks.inputs import Input, Regions, Source, open_input
from jaxdna.tasks.predict import Prediction, called_labels, predictions, table_columns, table_rows
from jaxdna.tasks.result_tables import TABLE_SUFFIXES, check_output, write_table


def predict(
    model: ModelSource,
    inputs: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    regions: Regions | None = None,
    column: str | None = None,
    progress: ProgressBar = no_progress_bar,
    reading_progress: ReadingBar = no_reading_bar,
) -> dict[str, Any]:
    """Applies a fine-tuned model to the records of files, a mapping of ids to sequences, or `regions`.

    It returns `ids`, `labels`, `outputs` as `Model.predict` gives them, and except in regression
    `predictions`. With `out`, a TSV, CSV or Parquet file, it streams there and returns only counts.
    """
    file = None if out is None else Path(out).expanduser()
    if file:
        check_output(file, TABLE_SUFFIXES)
    model = open_model(model)
    config = require_head(model.head).config
    with predicting(model, inputs, regions, column, progress, reading_progress) as (source, stream):
        result = {
            "sequences": len(source.lengths or ()),
            "bases": source.bases,
            "labels": list(config.labels),
        }
        if file:
            check_output(file, TABLE_SUFFIXES, source.files)
            write_table(file, table_columns(config), (row for x in stream for row in table_rows(config, x)))
            return result | {"out": str(file)}
        records = itertools.groupby(stream, operator.itemgetter(0, 1))
        ids, arrays = zip(
            *((name, np.vstack([x.outputs for x in own])) for (_, name), own in records), strict=True
        )
    if config.task == "per-base":
        calls = [called_labels(config, array) for array in arrays]
        return result | {"ids": list(ids), "outputs": list(arrays), "predictions": calls}
    outputs = np.vstack(arrays)
    result |= {"ids": list(ids), "outputs": outputs}
    return result if config.task == "regression" else result | {"predictions": called_labels(config, outputs)}


@contextlib.contextmanager
def predicting(
    model: Model,
    inputs: Source,
    regions: Regions | None,
    column: str | None,
    progress: ProgressBar,
    reading_progress: ReadingBar,
) -> Iterator[tuple[Input, Iterator[Prediction]]]:
    """The input, checked to its end, and the stream of its predictions."""
    head = require_head(model.head)
    with reading_progress("Checking the input") as on_progress:
        source = open_input(inputs, regions, column, on_progress)
    if source.first_empty is not None:
        where = source.files[0] if len(source.files) == 1 else "the input"
        raise UserError(f"{where}: record {source.first_empty!r} has no bases; remove it")
    if not source.lengths:
        raise UserError("there are no sequences to predict for; give at least one")
    with progress("Predicting", source.bases * head.config.strands, 0) as advance:
        yield source, predictions(model.module, model.variables, head, source, advance)
