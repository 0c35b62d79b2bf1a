"""A labelled dataset in memory: its splits, its folds, and what a user should know before training."""

import dataclasses
import hashlib
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.alphabet import MASK, clean_sequence
from jaxdna.data.labels import Task, parse_labels
from jaxdna.data.masking import IGNORED
from jaxdna.data.splits import SPLITS, Example, read_splits
from jaxdna.errors import UserError

logger = logging.getLogger(__name__)

Source = str | os.PathLike[str] | Mapping[str, tuple[Iterable[str], Iterable[Any]]]
"""A table or a folder, or `(sequences, labels)` for each split."""

HELD_OUT = 0.1
_FOLD_SEED = 42
_COMPLEMENT = str.maketrans("ACGT", "TGCA")


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    sequences: NDArray[np.object_]
    targets: NDArray[Any]
    """As in `Labels`."""

    def __len__(self) -> int:
        return len(self.sequences)

    @property
    def flat_targets(self) -> NDArray[Any]:
        """With labels of bases, those of all sequences end to end."""
        return _flat(self.targets)

    def take(self, rows: Any) -> "Split":
        return Split(self.sequences[rows], self.targets[rows])


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    task: Task
    labels: tuple[str, ...]
    train: Split
    dev: Split
    test: Split | None
    held_out: tuple[str, ...] = ()
    """The splits that were drawn from the training examples, because the source has none."""

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "dev": self.dev} | ({"test": self.test} if self.test else {})

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.task, self.labels)).encode())
        for split in self.splits.values():
            digest.update("\n".join([*split.sequences, ""]).encode())
            digest.update(split.flat_targets.tobytes())
        return digest.hexdigest()[:16]


def open_dataset(
    source: Source,
    task: Task | None = None,
    label: str | Sequence[str] = (),
    column: str | None = None,
    folds: int = 1,
) -> list[Dataset]:
    """The dataset, once for each fold. Folds share the test split, and divide the rest anew."""
    if task is not None and task not in get_args(Task):
        raise UserError(f"unknown task {task!r}; choose one of {', '.join(get_args(Task))}")
    if isinstance(source, Mapping):
        where, found = "the dataset", dict(_given_split(name, pair) for name, pair in source.items())
    else:
        where = os.fspath(source)
        found = read_splits(Path(source).expanduser(), [label] if isinstance(label, str) else label, column)
    if "train" not in found:
        raise UserError(f"{where} has no train split, only {' and '.join(found) or 'nothing'}. Add one.")
    examples = [example for split in found.values() for example in split]
    task, names, targets = parse_labels(examples, task)
    everything = Split(np.array([example.sequence for example in examples], object), targets)
    ends = np.cumsum([len(split) for split in found.values()])
    rows = dict(zip(found, np.split(np.arange(len(examples)), ends[:-1]), strict=True))
    _check_classes(task, names, targets, rows["train"], examples)

    held_out = ["test"] * (len(rows) == 1) + ["dev"] * ("dev" not in rows and folds == 1)
    size = len(rows["train"])
    for name in held_out:
        drawn = _draw(everything.take(rows["train"]), task, HELD_OUT * size / len(rows["train"]))
        if not drawn.any():
            raise UserError(f"{where} has too few different sequences to hold some out. Add more.")
        rows["train"], rows[name] = rows["train"][~drawn], rows["train"][drawn]
    test = everything.take(rows["test"]) if "test" in rows else None
    pairs = [(rows["train"], rows["dev"])] if folds == 1 else _folds(rows, folds, where)
    return [
        Dataset(task, names, everything.take(train), everything.take(dev), test, tuple(held_out))
        for train, dev in pairs
    ]


def describe(dataset: Dataset) -> dict[str, Any]:
    """Sizes, class balance and shared sequences. It logs what would mislead."""
    known = set(dataset.train.sequences)
    shared = {}
    for name, split in list(dataset.splits.items())[1:]:
        new = [sequence for sequence in split.sequences if sequence not in known]
        reverse = sum(_reverse_complement(sequence) in known for sequence in new)
        shared[name] = {"identical": len(split) - len(new), "reverse_complement": reverse}
    if count := sum(shared.get("test", {}).values()):
        logger.warning("%d test sequences are in the training split too, on either strand", count)
    sizes = {name: len(split) for name, split in dataset.splits.items()}
    drawn = f" ({' and '.join(dataset.held_out)} drawn at random)" if dataset.held_out else ""
    listed = ", ".join(f"{size:,} {name}" for name, size in sizes.items())
    logger.info("Task: %s, %d outputs. Examples: %s%s", dataset.task, len(dataset.labels), listed, drawn)
    report: dict[str, Any] = {"task": dataset.task, "labels": list(dataset.labels), "examples": sizes}
    if dataset.task != "regression":
        report["balance"] = {
            name: dict(
                zip(
                    dataset.labels,
                    _counts(dataset.task, len(dataset.labels), split.targets).tolist(),
                    strict=True,
                )
            )
            for name, split in dataset.splits.items()
        }
    return report | {"shared_with_train": shared, **({"drawn": list(dataset.held_out)} if drawn else {})}


def _flat(targets: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate(list(targets)) if targets.dtype == object else targets


def _reverse_complement(sequence: str) -> str:
    return sequence.translate(_COMPLEMENT)[::-1]


def _counts(task: Task, classes: int, targets: NDArray[Any]) -> NDArray[np.int64]:
    if task == "multilabel":
        return (targets == 1).sum(axis=0)
    numbers = _flat(targets)
    return np.bincount(numbers[numbers != IGNORED], minlength=classes)


def _check_classes(
    task: Task, names: tuple[str, ...], targets: NDArray[Any], train: NDArray, examples: list[Example]
) -> None:
    where = examples[train[0]].place.rpartition(": ")[0]
    if task in ("regression", "multilabel"):
        if not names or np.isnan(targets[train]).all(axis=0).any():
            raise UserError(f"{where}: a column of labels is empty in the training split. Leave it out.")
        return
    if len(names) < 2:
        raise UserError(f"{where}: every label is {''.join(names)!r}. Give examples of two classes or more.")
    if task == "classes" and len(names) > max(10, len(targets) / 2):
        raise UserError(
            f"{where}: the labels are {len(names):,} different texts, such as {names[0][:40]!r}. "
            "Choose the column with --label; write measurements as plain numbers."
        )
    for absent in np.flatnonzero(_counts(task, len(names), targets[train]) == 0):
        place = next(x.place for x, target in zip(examples, targets, strict=True) if np.any(target == absent))
        raise UserError(f"{place} has the label {names[absent]!r}, which no training example has. Check it.")


def _draw(split: Split, task: Task, share: float) -> NDArray[np.bool_]:
    """Marks a share of each class. Copies of a sequence, on either strand, stay on one side."""
    keys = [min(sequence, _reverse_complement(sequence)) for sequence in split.sequences]
    first_of: dict[str, int] = {}
    groups = np.array([first_of.setdefault(key, row) for row, key in enumerate(keys)])
    firsts = np.random.default_rng(0).permutation(list(first_of.values()))
    strata = split.targets[firsts] if task == "classes" else np.zeros(len(firsts))
    members = [firsts[strata == stratum] for stratum in np.unique(strata)]
    chosen = [rows[: min(max(1, round(share * len(rows))), len(rows) - 1)] for rows in members]
    return np.isin(groups, np.concatenate(chosen))


def _folds(rows: Mapping[str, NDArray], folds: int, where: str) -> list[tuple[NDArray, NDArray]]:
    from sklearn.model_selection import KFold

    pool = np.concatenate([rows[name] for name in ("train", "dev") if name in rows])
    if folds > len(pool):
        raise UserError(f"{where} has {len(pool)} examples to train on, which is too few for {folds} folds")
    return [(pool[a], pool[b]) for a, b in KFold(folds, shuffle=True, random_state=_FOLD_SEED).split(pool)]


def _given_split(name: str, pair: Any) -> tuple[str, list[Example]]:
    if name not in SPLITS or not isinstance(pair, Sequence) or len(pair) != 2 or isinstance(pair[0], str):
        raise UserError(f"dataset[{name!r}]: give (sequences, labels) under 'train', 'dev' and 'test'")
    sequences, labels = map(list, pair)
    if len(sequences) != len(labels) or not labels:
        raise UserError(f"dataset[{name!r}] has {len(sequences)} sequences and {len(labels)} labels")
    examples = []
    for index, (sequence, label) in enumerate(zip(sequences, labels, strict=True)):
        place = f"dataset[{name!r}]: example {index}"
        several = isinstance(label, Iterable) and not isinstance(label, str)
        cell = ";".join(map(str, label)) if several else "" if label is None else str(label)
        examples.append(Example(clean_sequence(sequence, place).replace(MASK, "N"), {"label": cell}, place))
    return SPLITS[name], examples
