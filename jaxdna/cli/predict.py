"""`jaxdna predict`."""

import sys
from pathlib import Path
from typing import Annotated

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


def predict(
    source: ModelArgument,
    inputs: InputsArgument,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A .tsv, .csv or .parquet file; by default, TSV on standard output."
        ),
    ] = None,
    regions: RegionsOption = None,
    column: ColumnOption = None,
    backend: BackendOption = "auto",
    dtype: DtypeOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Apply a fine-tuned model to sequences: a row for each, or for each base."""
    from jaxdna.jobs.predict import predicting
    from jaxdna.progress import no_progress_bar
    from jaxdna.tasks.head_logits import require_head
    from jaxdna.tasks.predict import table_columns, table_rows
    from jaxdna.tasks.result_tables import write_rows

    model = jaxdna.load(source, backend=backend, dtype=dtype)
    if out or as_json:
        result = jaxdna.predict(
            model,
            inputs,
            out=out,
            regions=regions or None,
            column=column,
            progress=progress_bar,
            reading_progress=file_progress,
        )
        if not out:
            result["outputs"] = [row.tolist() for row in result["outputs"]]
        print_result(result, as_json)
        return
    config = require_head(model.head).config
    # On a terminal the rows show the progress, and a bar would overwrite them.
    bar = no_progress_bar if sys.stdout.isatty() else progress_bar
    with predicting(model, inputs, regions or None, column, bar, file_progress) as (_, stream):
        write_rows(sys.stdout, table_columns(config), (row for x in stream for row in table_rows(config, x)))
