"""`jaxdna fill`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import jaxdna
from jaxdna.cli.options import BackendOption, ColumnOption, DtypeOption, ModelArgument, RegionsOption
from jaxdna.cli.output import JsonOption, file_progress, print_result, print_table, progress_bar


def fill(
    source: ModelArgument,
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help="Sequences such as ACGNNT or 'ACG<mask>T', or sequence files."
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .tsv, .csv or .parquet file; by default, print.")
    ] = None,
    regions: RegionsOption = None,
    strand: Annotated[
        Literal["forward", "both"], typer.Option(help="`both` averages the two strands.")
    ] = "forward",
    column: ColumnOption = None,
    backend: BackendOption = "auto",
    dtype: DtypeOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Give the probabilities of A, C, G and T at each mask or N, or in masked regions."""
    result = jaxdna.fill(
        jaxdna.load(source, backend=backend, dtype=dtype),
        inputs,
        out=out,
        regions=regions or None,
        strand=strand,
        column=column,
        progress=progress_bar,
        reading_progress=file_progress,
    )
    if table := result.pop("table", None):
        columns = (values.tolist() for values in table.values())
        result["rows"] = [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]
    if out or as_json:
        print_result(result, as_json)
    else:
        print_table(result["rows"])
