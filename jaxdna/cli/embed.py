"""`jaxdna embed`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import jaxdna
from jaxdna.cli.options import (
    BackendOption,
    ColumnOption,
    DtypeOption,
    InputsArgument,
    ModelArgument,
    RegionsOption,
)
from jaxdna.cli.output import JsonOption, file_progress, print_result, progress_bar


def embed(
    source: ModelArgument,
    inputs: InputsArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .npz or .parquet file to write.")],
    regions: RegionsOption = None,
    pool: Annotated[
        Literal["mean", "max", "none"],
        typer.Option(help="How bases are pooled; `none` gives a row for each base."),
    ] = "mean",
    layer: Annotated[
        int | None,
        typer.Option(help="Counted from 0, or from the end if negative; by default, after the final norm."),
    ] = None,
    strand: Annotated[
        Literal["forward", "reverse", "both"], typer.Option(help="`both` averages the two strands.")
    ] = "forward",
    column: ColumnOption = None,
    backend: BackendOption = "auto",
    dtype: DtypeOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Write an embedding for each sequence or each base, in the input's order."""
    from jaxdna.jobs.embed import embed

    result = embed(
        jaxdna.load(source, backend=backend, dtype=dtype),
        inputs,
        out=out,
        regions=regions or None,
        pool=pool,
        layer=layer,
        strand=strand,
        column=column,
        progress=progress_bar,
        reading_progress=file_progress,
    )
    print_result(result, as_json)
