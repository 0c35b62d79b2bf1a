"""What fill, mutagenesis and ranking look at: typed sequences, records of files, or regions in context."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from jaxdna.data.alphabet import MASK, clean_sequence
from jaxdna.data.files import find_files
from jaxdna.data.reference import open_reference
from jaxdna.data.sequences import Progress, Record, read_sequences
from jaxdna.errors import UserError
from jaxdna.tasks.inputs import Regions, Source, listed, read_regions

HIDDEN = "?"
"""Stands for `<mask>`, so that a position is one letter."""

# Short words in IUPAC codes, such as "data", are more likely the name of a missing folder.
_TYPED = re.compile(rf"[ACGTUN\s]+|[A-Z\s-]{{30,}}|.*{MASK}.*", re.IGNORECASE | re.DOTALL)


class Target(NamedTuple):
    """The bases `start:stop` of `text`, which begins at `offset` of the contig or record `name`."""

    name: str
    text: str
    start: int
    stop: int
    offset: int = 0
    strand: str = "."

    @property
    def bases(self) -> str:
        return self.text[self.start : self.stop]


class Targets(NamedTuple):
    read: Callable[[], Iterator[Target]]
    """Starts from the first each time."""
    files: list[Path]


def open_targets(
    source: Source,
    regions: Regions | None = None,
    margin: int = 0,
    column: str | None = None,
    on_progress: Progress | None = None,
    *,
    unique_ids: bool = True,
) -> Targets:
    """A string of bases is a sequence, unless a file has that name. Regions get `margin` on each side."""
    source = _name_typed(source)
    if regions is not None:
        genome, given = open_reference(source, on_progress, column=column), listed(regions)

        def in_context() -> Iterator[Target]:
            for _, (contig, start, stop), strand in read_regions(genome, given):
                offset = max(0, start - margin)
                text = genome.fetch(contig, offset, stop + margin)
                yield Target(contig.name, text, start - offset, stop - offset, offset, strand)

        return Targets(in_context, [*genome.files, *(Path(name) for name in given if os.path.exists(name))])  # noqa: PTH110
    if isinstance(source, Mapping):
        typed = [
            Record(str(name), clean_sequence(text, f"The sequence {name!r}").replace(MASK, HIDDEN))
            for name, text in source.items()
        ]
        return Targets(lambda: map(_whole, typed), [])
    files = find_files(source)
    return Targets(lambda: map(_whole, read_sequences(files, column=column, unique_ids=unique_ids)), files)


def _whole(record: Record) -> Target:
    return Target(record.id, record.sequence, 0, len(record.sequence))


def _name_typed(source: Source) -> Source:
    if isinstance(source, Mapping):
        return source
    given = (
        [source]
        if isinstance(source, str | os.PathLike) or not isinstance(source, Iterable)
        else list(source)
    )
    if not (given and all(isinstance(one, str | os.PathLike) for one in given)):
        raise UserError(
            "Give sequences as strings, or the names of sequence files. Variants need a reference."
        )
    if not any(isinstance(one, str) and _TYPED.fullmatch(one) and not os.path.lexists(one) for one in given):
        return given
    if files := [one for one in given if os.path.lexists(one)]:
        raise UserError(f"{files[0]} is a file, and other inputs are sequences. Give one kind or the other.")
    return {f"sequence{number}": os.fspath(text) for number, text in enumerate(given, 1)}
