"""`jaxdna finetune`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jaxdna
from jaxdna.cli.options import BackendOption, ColumnOption, DtypeOption, ModelArgument
from jaxdna.cli.output import JsonOption, print_result, progress_bar
from jaxdna.cli.supervised import (
    DatasetArgument,
    FoldsOption,
    LabelOption,
    LoraOption,
    RecipeOption,
    SeedsOption,
    SetOption,
    TaskOption,
    gather_settings,
)


def finetune(
    source: ModelArgument,
    dataset: DatasetArgument,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder to write: new, empty, or one to resume.")
    ],
    task: TaskOption = None,
    label: LabelOption = None,
    column: ColumnOption = None,
    lora: LoraOption = None,
    seed: Annotated[int | None, typer.Option(help="The first run's; 0 by default.")] = None,
    seeds: SeedsOption = None,
    folds: FoldsOption = None,
    epochs: Annotated[
        float | None, typer.Option(help="By default the budget follows the data's size.")
    ] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Updates, in place of --epochs.")] = None,
    learning_rate: Annotated[
        float | None, typer.Option(help="By default it follows the model's size.")
    ] = None,
    recipe: RecipeOption = "default",
    assignments: SetOption = None,
    backend: BackendOption = "auto",
    dtype: DtypeOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train a model on labelled sequences, and score it on their test split."""
    from jaxdna_train.allocator import run_steps_on_the_calling_thread

    run_steps_on_the_calling_thread()
    budget = {"epochs": epochs, "steps": steps, "learning_rate": learning_rate}
    settings = gather_settings(assignments, lora=lora, seed=seed, seeds=seeds, folds=folds, **budget)
    settings |= {"task": task, "label": label or (), "column": column, "recipe": recipe}
    model = jaxdna.load(source, backend=backend, dtype=dtype)
    _, report = jaxdna.finetune(model, dataset, out, progress=progress_bar, **settings)
    print_result(report if as_json else _condensed(report), as_json)


def _condensed(report: dict[str, Any]) -> dict[str, Any]:
    """Each spread stands beside its mean, and the runs are left to the log."""
    shown = {key: value for key, value in report.items() if key not in ("spread", "runs")}
    for split, spreads in report.get("spread", {}).items():
        shown[split] = {
            name: "{:.4f}, std {:.4f}, 95% [{:.4f}, {:.4f}]".format(x["mean"], x["std"], *x["interval"])
            for name, x in spreads.items()
        }
    return shown
