"""`jaxdna.probe`."""

from collections.abc import Sequence
from typing import Any

from jaxdna import presets
from jaxdna.data.datasets import Source, describe, open_dataset
from jaxdna.data.labels import Task
from jaxdna.jobs.opening import ModelSource, open_model
from jaxdna.progress import ProgressBar, no_progress_bar
from jaxdna.tasks import probe as probing


def probe(
    model: ModelSource,
    dataset: Source,
    *,
    task: Task | None = None,
    label: str | Sequence[str] = (),
    column: str | None = None,
    progress: ProgressBar = no_progress_bar,
    **settings: Any,
) -> dict[str, Any]:
    """Fits a linear model on the frozen model's embeddings, and reports its metrics.

    `dataset` is as for `finetune`. `settings` are `layer`, `pool` and `strand` as for `embed`, and
    `max_rows`, `max_bases`, `draws` and `seed`.
    """
    options = presets.validate(probing.ProbeOptions, settings, "probe")
    (data,) = open_dataset(dataset, task, label, column)
    model = open_model(model)
    return describe(data) | probing.probe(model.module, model.variables, data, options, progress=progress)
