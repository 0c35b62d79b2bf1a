"""Writing a stream of results as a TSV, CSV or Parquet table, whole or not at all."""

import contextlib
import csv
import gzip
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from jaxdna.atomic import whole_file
from jaxdna.errors import UserError

VERSION = 1
TABLE_SUFFIXES = (".tsv", ".csv", ".parquet", ".tsv.gz", ".csv.gz")

Columns = Mapping[str, type]
"""Each column's name and type: str, int or float. None stands for a missing value in any of them."""

_ROWS_AT_ONCE = 16_384
_FORMULA = re.compile(r"[=@\t\r]|[-+](?![0-9.,]*([eE][-+]?[0-9]+)?$)")


def check_output(out: Path, suffixes: Sequence[str], inputs: Iterable[Path] = ()) -> None:
    """Refuses, before any work is done, a file of the wrong kind, an input, or a place that is read-only."""
    if out.exists() and any(file.exists() and out.samefile(file) for file in inputs):
        raise UserError(f"{out} is one of the inputs, and would be overwritten. Write to another file.")
    if out.is_dir() or not out.name.lower().endswith(tuple(suffixes)):
        raise UserError(f"{out} cannot be written. Name a file that ends in one of {', '.join(suffixes)}.")
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"{out} cannot be written: {folder} is no folder that you may write to.")


@contextlib.contextmanager
def new_file(out: Path) -> Iterator[Path]:
    """`whole_file`, in a folder that is made if need be."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(out) as partial:
        yield partial


def write_table(out: Path, columns: Columns, rows: Iterable[Sequence[Any]]) -> None:
    """In the format that the name's ending stands for."""
    name = out.name.lower()
    with new_file(out) as partial:
        if name.endswith(".parquet"):
            _write_parquet(partial, columns, iter(rows))
            return
        opener: Any = gzip.open if name.endswith(".gz") else open
        with opener(partial, "wt", encoding="utf-8", errors="replace", newline="") as file:
            write_rows(file, columns, rows, "," if name.removesuffix(".gz").endswith(".csv") else "\t")


def write_rows(file: TextIO, columns: Columns, rows: Iterable[Sequence[Any]], delimiter: str = "\t") -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerows(map(_cell, row) for row in itertools.chain([list(columns)], rows))


def deliver(out: Path | None, columns: Columns, rows: Iterable[Sequence[Any]]) -> dict[str, Any]:
    """Writes the rows to `out`; without it, returns them as `table`, with an array for each column."""
    if out is not None:
        write_table(out, columns, rows)
        return {"out": str(out)}
    values = list(zip(*rows, strict=True)) or [()] * len(columns)
    # Fixed-width text would give every row the room of the longest allele.
    types = [object if kind is str else kind for kind in columns.values()]
    return {"table": dict(zip(columns, map(np.array, values, types), strict=True))}


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return f"{value:.7g}" if isinstance(value, float) else value


def _write_parquet(file: Path, columns: Columns, rows: Iterator[Sequence[Any]]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {str: pa.string(), int: pa.int64(), float: pa.float64()}
    fields = {name: types[kind] for name, kind in columns.items()}
    schema = pa.schema(fields, metadata={"jaxdna_table_version": str(VERSION)})
    with pq.ParquetWriter(file, schema) as writer:
        while block := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            writer.write(pa.table([list(values) for values in zip(*block, strict=True)], schema=schema))
