"""`jaxdna prepare`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxdna.cli.output import JsonOption, file_progress, print_result


def prepare(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="FASTA, FASTQ, GenBank, 2bit or Parquet; folders or globs."),
    ],
    out: Annotated[Path, typer.Option(metavar="STORE", help="The folder to create.")],
    column: Annotated[str | None, typer.Option(help="The Parquet column that holds the bases.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a store of other files.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Pack sequences into a genome store, which any command takes in place of the files."""
    from jaxdna.data.building import build_store

    with file_progress("Packing") as on_progress:
        store = build_store(paths, out, column=column, overwrite=overwrite, on_progress=on_progress)
    print_result(store.summary(), as_json)
