"""Finding a labelled dataset's splits, and reading their examples with the labels as written."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxdna.data.files import BARE_SUFFIXES, SEQUENCE_SUFFIXES, TABLE_SUFFIXES, has_suffix
from jaxdna.data.rows import read_rows
from jaxdna.data.sequences import read_sequences
from jaxdna.data.tables import ID_COLUMNS, find_column, utf8
from jaxdna.errors import UserError

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
LABEL_COLUMNS = (
    *("label", "labels", "class", "classes", "classlabel", "classname", "target", "targets", "y", "category"),
    *("score", "value", "activity", "expression", "fitness", "measurement"),
)

_SPLIT_COLUMNS = ("split", "set", "partition", "subset")
_PARQUET = (".parquet", ".pq")
# In order of preference, as the Nucleotide Transformer's folders hold each split in two formats.
_FORMATS = (_PARQUET, TABLE_SUFFIXES, BARE_SUFFIXES, SEQUENCE_SUFFIXES)
_SPLIT_NAME = re.compile(r"([a-z]+)(-\d+-of-\d+[-\w]*)?")


class Example(NamedTuple):
    sequence: str
    cells: dict[str, str]
    """Its label columns."""
    place: str


def find_splits(folder: Path) -> dict[str, list[Path]]:
    """The files, or the folder, of each of `train`, `dev` and `test` that is there."""
    found: dict[str, list[Path]] = {}
    for path in _visible(folder):
        name = _SPLIT_NAME.fullmatch(path.name.lower().partition(".")[0])
        if name and name[1] in SPLITS:
            found.setdefault(SPLITS[name[1]], []).append(path)
    if not found and (folder / "data").is_dir():
        return find_splits(folder / "data")
    chosen = {split: _one_format(paths) for split, paths in found.items()}
    return {split: paths for split, paths in chosen.items() if paths}


def read_splits(path: Path, label: Sequence[str] = (), column: str | None = None) -> dict[str, list[Example]]:
    """The examples of each split that is there. Those of a dataset with no splits are all `train`."""
    if not path.exists():
        raise UserError(
            f"{path} does not exist. Give a table of sequences and labels, or a dataset's folder."
        )
    if path.is_dir() and (files := find_splits(path)):
        return {
            split: [example for file in paths for _, example in _examples(file, label, column)]
            for split, paths in files.items()
        }
    splits: dict[str, list[Example]] = {}
    for name, example in _examples(path, label, column):
        if name.lower() not in SPLITS:
            raise UserError(
                f"{example.place} is in the split {name[:40]!r}. "
                "Write train, dev or test, or rename that column."
            )
        splits.setdefault(SPLITS[name.lower()], []).append(example)
    return splits


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _one_format(paths: list[Path]) -> list[Path]:
    candidates = [[path for path in paths if has_suffix(path, suffixes)] for suffixes in _FORMATS]
    chosen = next(filter(None, [*candidates, [path for path in paths if path.is_dir()]]), [])
    if len(chosen) > 1 and not all("-of-" in path.name for path in chosen):
        raise UserError(f"{chosen[0]} and {chosen[1].name} are the same split. Keep one of them.")
    return chosen


def _examples(path: Path, label: Sequence[str], column: str | None) -> Iterator[tuple[str, Example]]:
    """Each example, after the split that its row names."""
    if path.is_dir():
        return _folder_examples(path, label, column)
    if has_suffix(path, SEQUENCE_SUFFIXES) and not has_suffix(path, _PARQUET):
        return _record_examples(path, None, column)
    return _table_examples(path, label, column)


def _folder_examples(folder: Path, label: Sequence[str], column: str | None) -> Iterator[tuple[str, Example]]:
    entries = _visible(folder)
    classes = [path for path in entries if path.is_dir()]
    tables = [path for path in entries if has_suffix(path, _PARQUET + TABLE_SUFFIXES)]
    if not (classes or tables):
        classes = [path for path in entries if has_suffix(path, SEQUENCE_SUFFIXES)]
    if not (classes or tables):
        raise UserError(
            f"{folder} holds no dataset. It needs train.csv and test.csv, or a folder or a FASTA file "
            "for each class."
        )
    for path in classes:
        name = path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
        yield from _record_examples(path, name, column)
    for table in () if classes else tables:
        yield from _table_examples(table, label, column)


def _record_examples(path: Path, name: str | None, column: str | None) -> Iterator[tuple[str, Example]]:
    for record in read_sequences(path, column=column):
        place = f"{path}: record {record.id!r}"
        if not record.sequence:
            raise UserError(f"{place} has no bases. Remove it.")
        if name is None and "|" not in record.id:
            raise UserError(f"{place} has no label. End each id with one, as in '>name|1', or give a table.")
        yield "train", Example(record.sequence, {"label": name or record.id.rpartition("|")[2]}, place)


def _table_examples(path: Path, label: Sequence[str], column: str | None) -> Iterator[tuple[str, Example]]:
    columns: dict[str, str] = {}
    split_column = None
    for row in read_rows(path, column):
        if not columns:
            columns = _label_columns(list(row.cells), label, path)
            split_column = find_column(row.cells.keys() - columns.values(), _SPLIT_COLUMNS)
        cells = {name: utf8(row.cells[found], row.place) for name, found in columns.items()}
        yield row.cells[split_column] if split_column else "train", Example(row.sequence, cells, row.place)


def _label_columns(names: list[str], label: Sequence[str], path: Path) -> dict[str, str]:
    """The column for each label. The usual spellings go by the table's own, in lower case."""
    listed = ", ".join(map(repr, names)) or "none"
    if label:
        found = {wanted: find_column(names, [wanted]) or "" for wanted in label}
        if missing := [wanted for wanted, name in found.items() if not name]:
            raise UserError(f"{path} has no column {missing[0]!r}. Besides the bases it has: {listed}.")
        return found
    others = [name for name in names if not find_column([name], ID_COLUMNS + _SPLIT_COLUMNS)]
    chosen = find_column(names, LABEL_COLUMNS) or (others[0] if len(others) == 1 else None)
    if chosen is None:
        raise UserError(
            f"{path} has no column 'label'. Besides the bases it has: {listed}. "
            "Name the labels' column with --label, once for each if there are several."
        )
    return {chosen.lower(): chosen}
