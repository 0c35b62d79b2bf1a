"""The arguments that the commands which learn from labels share."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import typer

from jaxdna.errors import UserError

DatasetArgument = Annotated[
    str,
    typer.Argument(
        metavar="DATASET",
        help="A table of sequences and labels, or a folder with train, dev and test as tables or as "
        "folders of classes.",
    ),
]
TaskOption = Annotated[
    Literal["classes", "multilabel", "regression", "per-base"] | None,
    typer.Option(help="By default the labels show it."),
]
LabelOption = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="The labels' column, if its name is unusual. Repeat it for several."),
]
RecipeOption = Annotated[
    Literal["default", "ldarnet"], typer.Option(help="`ldarnet` is the recipe of that model's authors.")
]
SeedsOption = Annotated[int | None, typer.Option(metavar="N", help="Runs with different seeds.")]
FoldsOption = Annotated[int | None, typer.Option(metavar="K", help="Folds of the training data; a run each.")]
LoraOption = Annotated[
    int | None, typer.Option(metavar="RANK", help="Train low-rank updates, not every weight; try 8.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in batch=64; repeatable."),
]

_ARGUMENTS = (
    "model",
    "dataset",
    "suite",
    "folder",
    "out",
    "task",
    "tasks",
    "label",
    "column",
    "method",
    "recipe",
)


def gather_settings(assignments: Sequence[str] | None, **options: Any) -> dict[str, Any]:
    """Those of `--set`, and the options that were given."""
    from jaxdna_train.overrides import parse_assignments

    settings = parse_assignments(assignments or ())
    if misplaced := [key for key in settings if key in (*_ARGUMENTS, "progress")]:
        raise UserError(f"--set {misplaced[0]}: that is no setting; see --help for the command's own options")
    return settings | {name: value for name, value in options.items() if value is not None}
