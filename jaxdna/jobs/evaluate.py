"""`jaxdna.evaluate`."""

from collections.abc import Sequence
from typing import Any

from jaxdna import presets
from jaxdna.errors import UserError
from jaxdna.jobs.opening import ModelSource, open_model
from jaxdna.progress import ProgressBar, ReadingBar, no_progress_bar, no_reading_bar
from jaxdna.tasks import evaluate as task
from jaxdna.tasks.inputs import Regions, Source, open_input


def evaluate(
    model: ModelSource,
    inputs: Source,
    *,
    regions: Regions | None = None,
    mask_rate: float | Sequence[float] | None = None,
    table: bool = False,
    cut: int | None = None,
    seed: int = 0,
    column: str | None = None,
    progress: ProgressBar = no_progress_bar,
    reading_progress: ReadingBar = no_reading_bar,
) -> dict[str, Any]:
    """Scores predictions of masked bases in files, a mapping of ids to sequences, or `regions` of either.

    `table` takes the five rates of HybridMoE's model card. Intervals come from resampling whole
    sequences, so `cut` a genome of few records into sequences of that many bases to get them.
    """
    if table and mask_rate is not None:
        raise UserError("the table has its own mask rates; ask for the table or for rates, not both")
    settings = {"mask_rate": task.TABLE_RATES if table else mask_rate, "seed": seed, "cut": cut}
    options = presets.validate(task.EvaluateOptions, settings, "evaluate")
    model = open_model(model)
    with reading_progress("Checking the input") as on_progress:
        source = open_input(inputs, regions, column, on_progress)
    with progress("Evaluating bases", source.bases * len(options.rates(model.module)), 0) as advance:
        return task.evaluate(model.module, model.variables, source, options, advance)
