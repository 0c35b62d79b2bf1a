"""`jaxdna.finetune`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxdna.data.datasets import Source, open_dataset
from jaxdna.data.labels import Task
from jaxdna.jobs.opening import ModelSource, open_model
from jaxdna.progress import ProgressBar, no_progress_bar
from jaxdna_train.finetuning import runs
from jaxdna_train.finetuning.config import finetune_config


def finetune(
    model: ModelSource,
    dataset: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    task: Task | None = None,
    label: str | Sequence[str] = (),
    column: str | None = None,
    recipe: str = "default",
    progress: ProgressBar = no_progress_bar,
    **settings: Any,
) -> runs.Finetuned:
    """Trains a copy of the model with a new head, and returns `(model, report)`.

    `dataset` is a table, a folder, or `{"train": (sequences, labels), "test": ...}`. `settings` are
    those of `FinetuneConfig`, such as `lora=8` or `seeds=3`. With `out`, the model is saved there,
    and the same call goes on from the seeds and folds that it has finished.
    """
    config = finetune_config(recipe, settings, "finetune")
    folds = open_dataset(dataset, task, label, column, config.folds)
    folder = None if out is None else Path(out).expanduser()
    return runs.finetune(open_model(model), folds, config, folder, progress)
