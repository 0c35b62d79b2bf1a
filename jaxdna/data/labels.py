"""From labels as people write them to a task, the names of its outputs, and arrays of targets."""

import collections
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.masking import IGNORED
from jaxdna.data.rows import is_missing, parse_numbers
from jaxdna.data.splits import Example
from jaxdna.errors import UserError

logger = logging.getLogger(__name__)

Task = Literal["classes", "multilabel", "regression", "per-base"]

_MOST_NUMBERED_CLASSES = 20
_FEWEST_TO_DOUBT = 10
_UNLABELLED = ("?", str(IGNORED))
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[\d.,]*\d([eE][-+]?\d+)?")
_WHOLE_NUMBER = re.compile(r"[-+]?\d{1,15}(,0{1,2}|\.\d*)?([eE][-+]?\d{1,2})?")
_NEGATIVE = re.compile(
    r"(non|not?\b|not?_|neg|false|background|control|other|benign|inactive)", re.IGNORECASE
)


class Labels(NamedTuple):
    task: Task
    names: tuple[str, ...]
    targets: NDArray[Any]
    """A row for each example: its class's number, a float for each output (NaN if unknown), or an
    array with each base's class (IGNORED if unknown)."""


def parse_labels(examples: Sequence[Example], task: Task | None = None) -> Labels:
    """Without a `task`, the labels show which it is."""
    places = [example.place for example in examples]
    names = list(examples[0].cells)
    columns = {name: [list(x.cells.values())[i] for x in examples] for i, name in enumerate(names)}
    if len(columns) > 1:
        if task in ("classes", "per-base"):
            raise UserError(f"the task {task} takes one column of labels, not {len(columns)}")
        return _numbers(columns, places, task)
    cells = columns[names[0]]
    if task == "per-base" or (task is None and _look_per_base(examples, cells)):
        return _per_base(examples, cells)
    if task != "classes" and (vectors := _vectors(cells)) is not None:
        return _numbers({f"{names[0]}_{i}": column for i, column in enumerate(vectors)}, places, task)
    task = task or _guess_task(cells, places)
    if task == "regression":
        return _numbers(columns, places, task)
    return _classes(cells, places) if task == "classes" else _sets(cells)


def _guess_task(cells: list[str], places: list[str]) -> Task:
    counts = collections.Counter(cell for cell in cells if not is_missing(cell))
    if joined := [cell for cell in counts.elements() if ";" in cell]:
        if len(cells) >= _FEWEST_TO_DOUBT and sum(";" in cell.strip("; ") for cell in joined) < 2:
            raise UserError(
                f"{places[cells.index(joined[0])]} has {joined[0][:40]!r}, but other rows have one label "
                "each. Correct it, or say --task multilabel."
            )
        return "multilabel"
    texts = [cell for cell in counts if not _NUMBER.fullmatch(cell)]
    if texts:
        # Stray text among numbers, and a name that occurs once, are mistakes more often than classes.
        names = collections.Counter(_spelling(cell).casefold() for cell in counts.elements())
        among_numbers = 2 * sum(counts[cell] for cell in texts) < counts.total()
        for cell in texts if len(cells) >= _FEWEST_TO_DOUBT else ():
            if among_numbers or names[_spelling(cell).casefold()] == 1:
                raise UserError(
                    f"{places[cells.index(cell)]} has {cell[:40]!r}, which is neither a plain number nor "
                    "a usual class. Correct it, choose the column with --label, or say --task classes."
                )
        return "classes"
    whole = set(map(_whole_number, counts))
    if None in whole:
        return "regression"
    if len(whole) <= _MOST_NUMBERED_CLASSES:
        return "classes"
    least, *_, greatest = sorted(number or 0 for number in whole)
    if greatest - least < len(whole):
        raise UserError(
            f"{places[0].rpartition(': ')[0]}: the labels {least} to {greatest} may be classes or "
            "measurements. Choose with --task classes or --task regression."
        )
    return "regression"


def _whole_number(cell: str) -> int | None:
    """A program that holds labels as floats writes class 1 as 1.0, 1,00 or 1.0E+00."""
    if not _WHOLE_NUMBER.fullmatch(cell):
        return None
    number = float(cell.replace(",", "."))
    return int(number) if number.is_integer() else None


def _spelling(cell: str) -> str:
    cell = " ".join(unicodedata.normalize("NFKC", cell).split())
    whole = _whole_number(cell)
    return cell if whole is None else str(whole)


def _number_classes(cells: Iterable[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes' names in order, and the number of each way in which one is written."""
    counts = collections.Counter(cells)
    usual: dict[str, str] = {}
    name_of = {}
    for cell, _ in counts.most_common():
        name = _spelling(cell)
        # A single letter's case may carry meaning, as in a map of exons and introns.
        name_of[cell] = usual.setdefault(name.casefold() if len(name) > 1 else name, name)
        if name_of[cell] != name:
            logger.warning("the label %r is read as %r", cell, name_of[cell])

    def order(name: str) -> tuple[bool, float, bool, str]:
        whole = _whole_number(name)
        return whole is None, whole or 0, not _NEGATIVE.match(name), name.casefold() + name

    names = tuple(sorted(usual.values(), key=order))
    numbers = {name: number for number, name in enumerate(names)}
    return names, {cell: numbers[name] for cell, name in name_of.items()}


def _classes(cells: list[str], places: list[str]) -> Labels:
    for cell, place in zip(cells, places, strict=True):
        if is_missing(cell):
            raise UserError(f"{place} has no label, only {cell!r}. Fill or remove the row.")
    names, numbers = _number_classes(cells)
    return Labels("classes", names, np.array([numbers[cell] for cell in cells], np.int32))


def _sets(cells: list[str]) -> Labels:
    rows = [list(filter(None, map(str.strip, cell.split(";")))) for cell in cells]
    names, numbers = _number_classes(name for row in rows for name in row)
    targets = np.zeros((len(rows), len(names)))
    for target, row in zip(targets, rows, strict=True):
        target[[numbers[name] for name in row]] = 1
    return Labels("multilabel", names, targets)


def _numbers(columns: dict[str, list[str]], places: list[str], task: Task | None) -> Labels:
    parsed = [
        parse_numbers([_TRUTHS.get(cell.lower(), cell) for cell in cells], places, name)
        for name, cells in columns.items()
    ]
    targets = np.stack(parsed, axis=1)
    if (unknown := np.isnan(targets).all(axis=1)).any():
        raise UserError(f"{places[unknown.argmax()]} has no label. Fill or remove the row.")
    measured = (~np.isnan(targets) & (targets != 0) & (targets != 1)).any(axis=1)
    if task == "multilabel" and measured.any():
        raise UserError(f"{places[measured.argmax()]} has a label other than 0 or 1. Use --task regression.")
    return Labels(task or ("regression" if measured.any() else "multilabel"), tuple(columns), targets)


def _vectors(cells: list[str]) -> list[list[str]] | None:
    """The columns of cells such as `0;1;0` or `[0.3, 2.5]`. None if the cells may be sets of classes."""
    if not all(";" in cell or cell.startswith("[") for cell in cells):
        return None
    rows = [_tokens(cell) for cell in cells]
    tokens = {token for row in rows for token in row if not is_missing(token)}
    if len(set(map(len, rows))) > 1 or not all(map(_NUMBER.fullmatch, tokens)):
        return None
    if len(tokens) > 2 and all(map(str.isdigit, tokens)) and all(len(set(row)) == len(row) for row in rows):
        return None
    return [list(column) for column in zip(*rows, strict=True)]


def _tokens(cell: str) -> list[str]:
    cell = cell.strip("[]")
    separator = next((separator for separator in ";, " if separator in cell), None)
    if separator is None:
        return list(cell)
    return cell.split() if separator == " " else [token.strip(" '\"") for token in cell.split(separator)]


def _look_per_base(examples: Sequence[Example], cells: list[str]) -> bool:
    sample = range(0, len(cells), 1 + len(cells) // 100)
    return 2 * sum(len(_tokens(cells[i])) == len(examples[i].sequence) > 1 for i in sample) > len(sample)


def _per_base(examples: Sequence[Example], cells: list[str]) -> Labels:
    names, numbers = _number_classes(t for cell in cells for t in _tokens(cell) if t not in _UNLABELLED)
    numbers |= dict.fromkeys(_UNLABELLED, IGNORED)
    targets = np.empty(len(cells), object)
    for index, (example, cell) in enumerate(zip(examples, cells, strict=True)):
        targets[index] = np.fromiter(map(numbers.__getitem__, _tokens(cell)), np.int32)
        if len(targets[index]) != len(example.sequence):
            raise UserError(
                f"{example.place} has {len(example.sequence):,} bases and {len(targets[index]):,} labels. "
                "Give one for each base, and ? where it is unknown. In a spreadsheet use letters, since "
                "it rounds a long run of digits."
            )
    return Labels("per-base", names, targets)
