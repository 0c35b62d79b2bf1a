"""`jaxdna probe`."""

from typing import Annotated, Literal

import typer

import jaxdna
from jaxdna.cli.options import BackendOption, ColumnOption, DtypeOption, ModelArgument
from jaxdna.cli.output import JsonOption, print_result, progress_bar
from jaxdna.cli.supervised import DatasetArgument, LabelOption, TaskOption


def probe(
    source: ModelArgument,
    dataset: DatasetArgument,
    layer: Annotated[
        int | None,
        typer.Option(help="Counted from 0, or from the end if negative; by default, after the final norm."),
    ] = None,
    pool: Annotated[Literal["mean", "max"], typer.Option(help="How bases are pooled.")] = "mean",
    strand: Annotated[
        Literal["forward", "reverse", "both"], typer.Option(help="`both` averages the two strands.")
    ] = "forward",
    task: TaskOption = None,
    label: LabelOption = None,
    column: ColumnOption = None,
    max_rows: Annotated[int, typer.Option(help="The most training rows; 0 takes all.")] = 20_000,
    max_bases: Annotated[int, typer.Option(help="How much of a sequence is read; 0 reads all.")] = 1024,
    draws: Annotated[int, typer.Option(help="Of the bootstrap; 0 gives no intervals.")] = 1000,
    seed: Annotated[int, typer.Option(help="Of the sample of rows, and of the bootstrap.")] = 0,
    backend: BackendOption = "auto",
    dtype: DtypeOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Score a linear model on a frozen model's embeddings of labelled sequences."""
    model = jaxdna.load(source, backend=backend, dtype=dtype)
    embedding = {"layer": layer, "pool": pool, "strand": strand}
    limits = {"max_rows": max_rows, "max_bases": max_bases, "draws": draws, "seed": seed}
    report = jaxdna.probe(
        model,
        dataset,
        task=task,
        label=label or (),
        column=column,
        progress=progress_bar,
        **embedding,
        **limits,
    )
    print_result(report, as_json)
