"""BED intervals, and where they lie in a store."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdna.data import intervals
from jaxdna.data.files import as_text, open_bytes
from jaxdna.data.reference import contig_alias
from jaxdna.data.store import Store
from jaxdna.errors import UserError

_SPLITS = {"train": "train", "training": "train", "test": "test"} | dict.fromkeys(
    ("valid", "validation", "val", "dev"), "valid"
)
_NOT_A_ROW = re.compile(r"\s*(#|$|(track|browser)(\s|$)|\S+\s+(chrom)?_?start\s)", re.IGNORECASE)
# pandas writes 100000.0 and R writes 1e+05, both exactly. A spreadsheet's 1.23E+08 has lost digits.
_COORDINATE = re.compile(r"[0-9]{1,15}(\.0)?|[0-9](\.[0-9]+)?e\+[01][0-9]")


class BedRow(NamedTuple):
    contig: str
    start: int
    """Counted from 0; `stop` is excluded."""
    stop: int
    name: str
    line: int
    strand: str = "."
    """`+`, `-`, or `.` for a row that has none."""


class BedRegions(NamedTuple):
    """On the store's axis. Unless column 4 is a split, every row is under `train`."""

    train: intervals.Intervals
    valid: intervals.Intervals
    test: intervals.Intervals
    absent_rows: int
    """Rows on contigs that the store lacks."""


def _parse_row(line: str, number: int, path: Path) -> BedRow:
    fields = [field.strip() for field in line.split("\t" if "\t" in line else None)]
    contig, start, stop, name, _, strand, *_ = *fields, *[""] * 5
    if not all(_COORDINATE.fullmatch(text) and float(text).is_integer() for text in (start, stop)):
        raise UserError(
            f"{path}, line {number}: {line[:60]!r} is not BED. A row is a contig, a start and an end "
            "(whole numbers from 0, in plain digits), separated by tabs, in UTF-8 text."
        )
    row = BedRow(
        contig, int(float(start)), int(float(stop)), name, number, strand if strand in ("+", "-") else "."
    )
    if row.start > row.stop:
        raise UserError(f"{path}, line {number}: the start {start} is after the end {stop}. Swap them.")
    return row


def read_bed(path: Path) -> Iterator[BedRow]:
    """The rows of a plain or compressed BED file, without its comments, track lines and header."""
    with open_bytes(path) as stream, as_text(stream) as text:
        for number, written in enumerate(text, 1):
            line = written.replace('"', "").strip()
            if not _NOT_A_ROW.match(line):
                yield _parse_row(line, number, path)


def _find_records(contigs: set[str], store: Store, path: Path) -> dict[str, int]:
    candidates: dict[str, list[tuple[str, int]]] = {contig_alias(contig): [] for contig in contigs}
    for index, name in enumerate(store.ids()):
        if (same := candidates.get(contig_alias(name))) is not None:
            same.append((name, index))
    records = {}
    for contig in sorted(contigs):
        similar = candidates[contig_alias(contig)]
        matches = [match for match in similar if match[0] == contig] or similar
        if len(matches) > 1:
            raise UserError(
                f"{path} names {contig!r}, a duplicate id: {len(matches)} records of the genome have it. "
                "Rename them, or make each genome a source with its own BED file."
            )
        if matches:
            records[contig] = matches[0][1]
    if not records:
        raise UserError(
            f"{path} names contigs such as {min(contigs)!r}, and the genome has none of them (it starts "
            f"with {next(store.ids())!r}). Use a BED file for the same assembly, with the same names."
        )
    return records


def _splits_of(rows: list[BedRow], path: Path) -> list[str]:
    splits = [_SPLITS.get(row.name.lower(), "") for row in rows]
    if all(splits):
        return splits
    if "train" in splits:
        row = rows[splits.index("")]
        raise UserError(
            f"{path}, line {row.line}: column 4 is {row.name!r}, while other rows have a split there. "
            "Use train, valid or test in every row."
        )
    return ["train"] * len(rows)


def locate_bed(path: Path, store: Store) -> BedRegions:
    """The positions of `store` that a BED file covers, by the split in its fourth column."""
    rows = list(read_bed(path))
    if not rows:
        raise UserError(f"{path} is empty: it has no intervals. Leave `bed` out to use the whole genome.")
    records = _find_records({row.contig for row in rows}, store, path)
    spans = {contig: store.spans[index].tolist() for contig, index in records.items()}
    located: dict[str, list[tuple[int, int]]] = {"train": [], "valid": [], "test": []}
    for row, split in zip(rows, _splits_of(rows, path), strict=True):
        if row.contig in spans:
            start, stop = spans[row.contig]
            if start + row.stop > stop:
                raise UserError(
                    f"{path}, line {row.line}: the interval ends at {row.stop:,}, but {row.contig} has only "
                    f"{stop - start:,} bases. Is this the wrong assembly? Use the genome it was made for."
                )
            located[split].append((start + row.start, start + row.stop))
    train, valid, test = (
        intervals.merge(np.array(rows, np.int64).reshape(-1, 2)) for rows in located.values()
    )
    return BedRegions(train, valid, test, absent_rows=len(rows) - sum(map(len, located.values())))
