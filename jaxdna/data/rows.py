"""The rows of a table of sequences, with their other cells, and the numbers in those cells."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.alphabet import clean_bases
from jaxdna.data.tables import ID_COLUMNS, SEQUENCE_COLUMNS, find_column, open_table, utf8
from jaxdna.errors import UserError

_MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null"))
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Row(NamedTuple):
    id: str
    """As `read_sequences` gives it."""
    sequence: str
    """In the letters ACGTN, and never empty."""
    cells: dict[str, str]
    """Every named column but that of the bases, in the table's order."""
    place: str
    """The file and the row, for a message."""


def read_rows(path: Path, column: str | None = None) -> Iterator[Row]:
    """Each row of a CSV, TSV or Parquet file. `column` names the one that holds the bases."""
    with open_table(path, [column] if column else SEQUENCE_COLUMNS) as table:
        others = {name: i for i, name in enumerate(table.columns) if name and name != table.key}
        if repeated := [name for name in others if table.columns.count(name) > 1]:
            raise UserError(f"{path} has several columns named {repeated[0]!r}. Rename all but one.")
        position, id_column, count = table.columns.index(table.key), find_column(others, ID_COLUMNS), 0
        for count, (number, cells) in enumerate(table.rows, 1):
            place = f"{path}: row {number:,}"
            sequence = clean_bases(cells[position].encode(), place).decode()
            if not sequence:
                raise UserError(f"{place} has no bases in {table.key!r}. Fill or remove the row.")
            name = " ".join(utf8(cells[others[id_column]], place).split()) if id_column else ""
            yield Row(
                name or f"{path.name}:{count}", sequence, {k: cells[i] for k, i in others.items()}, place
            )
    if not count:
        raise UserError(f"{path} is empty: it has a header but no rows.")


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def parse_numbers(cells: Sequence[str], places: Sequence[str], column: str) -> NDArray[np.float64]:
    """A whole column as numbers, with NaN where one is missing. `places` locates each cell.

    A decimal comma is accepted where the column shows that it cannot be a separator of thousands.
    """
    texts = ["nan" if is_missing(cell) else cell.replace("\N{MINUS SIGN}", "-") for cell in cells]
    decimal = (text for text in texts if "," in text and _DECIMAL_COMMA.fullmatch(text))
    if not all(map(_MAY_BE_THOUSANDS.fullmatch, decimal)):
        # Beside decimal commas, a point may separate thousands, so it makes a cell unreadable.
        texts = ["?" if "." in text else text.replace(",", ".") for text in texts]
    numbers = np.empty(len(texts))
    for index, text in enumerate(texts):
        try:
            numbers[index] = number = float(text)
        except ValueError:
            number = math.inf
        if math.isinf(number):
            raise UserError(
                f"{places[index]} has {cells[index][:40]!r} in {column!r}, which is no plain number. "
                "Write every number as in 1234.5, with no unit and no separator of thousands."
            )
    return numbers
