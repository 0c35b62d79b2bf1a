"""Tables as CSV, TSV or Parquet, streamed a row at a time, with every cell as text."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO

from jaxdna.data.files import as_text, open_bytes
from jaxdna.errors import UserError

SEQUENCE_COLUMNS = (
    *("sequence", "sequences", "seq", "seqs", "dna", "dnasequence", "dnaseq", "nucleotides"),
    *("nucleotidesequence", "ntsequence", "ntseq", "rna", "rnasequence", "sequence53", "mutantsequence"),
    *("mutatedsequence", "mutantseq", "promotersequence", "rawsequence", "inputsequence", "text"),
)
ID_COLUMNS = ("id", "sequenceid", "seqid", "recordid", "name", "accession", "sequencename", "seqname")
PARQUET_MAGIC = b"PAR1"

_DELIMITERS = "\t,;|"
_LINES_SEARCHED = 100
_LINES_UNDER_A_TITLE = 5
_LONGEST_HEADER = 1 << 20
_LONGEST_CELL = (1 << 31) - 1
_BATCH_BYTES = 1 << 20
_NAME_THE_BASES = "Rename the column with the bases to 'sequence', or name it with --column."


class Table(NamedTuple):
    columns: list[str]
    key: str
    """The column by which the header was recognised; by default, that of the bases."""
    rows: Iterator[tuple[int, list[str]]]
    """Each row's number, as a spreadsheet shows it, and a cell for each column."""


def find_column(names: Iterable[str], spellings: Sequence[str]) -> str | None:
    """The name with the earliest of `spellings`, whatever its case, spaces and punctuation."""
    names = list(names)
    if len(spellings) == 1 and spellings[0] in names:
        return spellings[0]
    by_spelling = {_plain(name): name for name in reversed(names)}
    return next((by_spelling[plain] for plain in map(_plain, spellings) if plain in by_spelling), None)


def utf8(cell: str, place: str) -> str:
    """Refuses a name or a label whose letters were lost in decoding."""
    if "\N{REPLACEMENT CHARACTER}" in cell:
        raise UserError(f"{place} is not UTF-8 text. Save the table as CSV UTF-8.")
    return cell


@contextlib.contextmanager
def open_table(
    path: Path, spellings: Sequence[str] = SEQUENCE_COLUMNS, cure: str = _NAME_THE_BASES
) -> Iterator[Table]:
    """Opens a table that has a column with one of `spellings`. `cure` is the advice if it has none."""
    with open_bytes(path) as stream:
        if stream.read(4) == PARQUET_MAGIC:
            yield parquet_table(stream, path, spellings, cure=cure)
            return
        with as_text(stream) as text:
            table = text_table(text, path, spellings)
            if table is None:
                raise UserError(f"{path} is no table with a column {spellings[0]!r}: {describe(text, cure)}")
            yield table


def describe(text: TextIO, cure: str = _NAME_THE_BASES) -> str:
    """What a file that we cannot read seems to be, and the cure."""
    text.seek(0)
    head = text.read(200).strip()
    if head.startswith("PK\x03\x04"):
        return "it is a workbook or a zip archive. Save the sheet as CSV UTF-8, or unpack it."
    if "\0" in head:
        return "it is UTF-16 or binary. Save it as UTF-8; in a spreadsheet, as CSV UTF-8."
    if not head:
        return "it is empty."
    return f"it starts with {head.splitlines()[0][:60]!r}. {cure}"


def text_table(text: TextIO, path: Path, spellings: Sequence[str]) -> Table | None:
    """None if no header is found. Titles and notes above the header are passed over."""
    text.seek(0)
    found = _find_header(text, spellings)
    if found is None:
        return None
    number, columns, key, delimiter = found
    text.seek(0)
    for _ in range(number):
        text.readline(_LONGEST_HEADER)
    # The default of 131,072 characters would refuse a long sequence.
    csv.field_size_limit(_LONGEST_CELL)
    return _checked(Table(columns, key, _text_rows(text, path, columns, delimiter, number + 1)), path)


def parquet_table(
    stream: BinaryIO,
    path: Path,
    spellings: Sequence[str],
    others: Sequence[str] | None = None,
    cure: str = _NAME_THE_BASES,
) -> Table:
    """With `others`, only the key and the first column with one of those spellings are read."""
    import pyarrow.parquet

    with _parquet_errors(path):
        shard = pyarrow.parquet.ParquetFile(stream, buffer_size=_BATCH_BYTES, pre_buffer=False)
    columns = shard.schema_arrow.names
    key = find_column(columns, spellings)
    if key is None:
        raise UserError(
            f"{path} has no column {spellings[0]!r}, only {', '.join(map(repr, columns))}. {cure}"
        )
    if others is not None:
        other = find_column([name for name in columns if name != key], others)
        columns = [key, other] if other else [key]
    return _checked(Table(columns, key, _parquet_rows(shard, path, columns, key)), path)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _find_header(text: TextIO, spellings: Sequence[str]) -> tuple[int, list[str], str, str] | None:
    """Its line's number, its names, the key among them, and the delimiter."""
    found = None
    for number in range(1, _LINES_SEARCHED):
        line = text.readline(_LONGEST_HEADER)
        if "\0" in line or (found and number > found[0] + _LINES_UNDER_A_TITLE):
            break
        readings = [(_header(line, delimiter), delimiter) for delimiter in _DELIMITERS]
        columns, delimiter = max(readings, key=lambda reading: len(reading[0]))
        if key := find_column(columns, spellings):
            if sum(map(bool, columns)) > 1:
                return number, columns, key, delimiter
            # A lone name may be a title, such as "Sequences".
            found = found or (number, columns, key, delimiter)
    return found


def _header(line: str, delimiter: str) -> list[str]:
    try:
        return [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except (csv.Error, StopIteration):
        return []


def _checked(table: Table, path: Path) -> Table:
    if table.columns.count(table.key) > 1:
        raise UserError(f"{path} has several columns named {table.key!r}. Rename all but one.")
    return table


def _text_rows(
    text: TextIO, path: Path, columns: list[str], delimiter: str, first: int
) -> Iterator[tuple[int, list[str]]]:
    width, number = len(columns), first - 1
    try:
        # Without `strict`, a quote that is never closed would swallow the rows after it.
        rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
        for number, row in enumerate(rows, first):
            cells = [cell.strip() for cell in row]
            if any(cells[width:]):
                raise UserError(
                    f"{path}: row {number:,} has more cells than the header has names. "
                    f"Name every column, and put quotes around cells that hold {delimiter!r}."
                )
            # Files that were joined repeat their header.
            if any(cells) and cells != columns:
                yield number, cells[:width] + [""] * (width - len(cells))
    except csv.Error as error:
        raise UserError(f"{path} is cut off, or has a stray quote, at row {number + 1:,}: {error}.") from None


def _parquet_rows(shard: Any, path: Path, columns: list[str], key: str) -> Iterator[tuple[int, list[str]]]:
    size = sum(shard.metadata.row_group(group).total_byte_size for group in range(shard.num_row_groups))
    batch_size = min(1024, 1 + _BATCH_BYTES * shard.metadata.num_rows // (size + 1))
    numbers, position = itertools.count(1), columns.index(key)
    with _parquet_errors(path):
        for batch in shard.iter_batches(batch_size=batch_size, columns=columns, use_threads=False):
            for values in zip(*(batch[name].to_pylist() for name in columns), strict=True):
                number = next(numbers)
                if (held := values[position]) is None or isinstance(held, list):
                    found = "no value" if held is None else f"a value of type {type(held).__name__}"
                    raise UserError(f"{path}: row {number:,} has {found} in {key!r}. Correct the row.")
                yield number, [_cell(value) for value in values]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ";".join(map(_cell, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value).strip()


@contextlib.contextmanager
def _parquet_errors(path: Path) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} is a cut-off or damaged Parquet file. Copy it again. ({error})") from None
