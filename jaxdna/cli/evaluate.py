"""`jaxdna evaluate`."""

from typing import Annotated

import typer

import jaxdna
from jaxdna.cli.options import BackendOption, ColumnOption, DtypeOption, InputsArgument, ModelArgument
from jaxdna.cli.output import JsonOption, file_progress, print_result, progress_bar


def evaluate(
    source: ModelArgument,
    inputs: InputsArgument,
    mask_rate: Annotated[
        float | None, typer.Option(help="The share of bases to choose; by default, the model's own.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Decides which bases are masked.")] = 0,
    column: ColumnOption = None,
    backend: BackendOption = "auto",
    dtype: DtypeOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Score a model's predictions of masked bases, beside baselines."""
    from jaxdna import presets
    from jaxdna.data.sequences import read_sequences
    from jaxdna.tasks import evaluate as task
    from jaxdna.tasks.survey import survey

    options = presets.validate(task.EvaluateOptions, {"mask_rate": mask_rate, "seed": seed}, "evaluate")
    model = jaxdna.load(source, backend=backend, dtype=dtype)
    with file_progress("Checking the input") as on_progress:
        found = survey(inputs, column, on_progress)
    sequences = (record.sequence for record in read_sequences(inputs, column=column))
    with progress_bar("Evaluating bases", found.bases) as advance:
        result = task.evaluate(model.module, model.variables, sequences, options, advance)
    print_result(result, as_json)
