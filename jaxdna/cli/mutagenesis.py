"""`jaxdna mutagenesis`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import jaxdna
from jaxdna.cli.options import BackendOption, ColumnOption, ModelArgument, RegionsOption
from jaxdna.cli.output import JsonOption, file_progress, print_result, progress_bar
from jaxdna.cli.score import ScoreDtypeOption


def mutagenesis(
    source: ModelArgument,
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="A genome with --region, or sequences or their files."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .tsv, .csv or .parquet file to write.")],
    regions: RegionsOption = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .png, .pdf or .svg of the logo and the heat map.")
    ] = None,
    by: Annotated[
        Literal["auto", "likelihood", "head"], typer.Option(help="`auto` takes a fine-tuned model's head.")
    ] = "auto",
    label: Annotated[str | None, typer.Option(help="The head's output to follow, if it has several.")] = None,
    window: Annotated[
        int | None,
        typer.Option(help="Bases in a pass. By default up to 512 for likelihood, and the region for a head."),
    ] = None,
    column: ColumnOption = None,
    backend: BackendOption = "auto",
    dtype: ScoreDtypeOption = "float32",
    as_json: JsonOption = False,
) -> None:
    """Score every substitution in a region, by likelihood or by a fine-tuned head."""
    result = jaxdna.mutagenesis(
        jaxdna.load(source, backend=backend, dtype=dtype),
        inputs,
        regions=regions or None,
        out=out,
        plot=plot,
        by=by,
        label=label,
        window=window,
        column=column,
        progress=progress_bar,
        reading_progress=file_progress,
    )
    print_result(result, as_json)
