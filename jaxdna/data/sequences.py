"""The one way in for sequences: any format, streamed, in the letters ACGTN."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxdna.data.alphabet import clean_bases
from jaxdna.data.files import Paths, find_files, open_bytes
from jaxdna.data.readers import PIECE_SIZE, read_raw
from jaxdna.data.store import BASES_FILE, Store, is_store
from jaxdna.errors import UserError

Progress = Callable[[int, int], None]
"""Takes the bytes of input read so far, and their total."""


class Record(NamedTuple):
    id: str
    sequence: str
    """Empty for a header with no bases under it."""


class Piece(NamedTuple):
    """A part of a record. Each record has exactly one piece with `is_first`, which may be empty."""

    id: str
    bases: bytes
    is_first: bool


def _file_pieces(path: Path, column: str | None, report: Callable[[int], None]) -> Iterator[Piece]:
    name = place = ""
    records = offset = total = reported = 0
    with open_bytes(path) as stream:
        label = os.fspath(path)
        for new_name, raw in read_raw(stream, path, column):
            if new_name is not None:
                records += 1
                name = new_name or f"{path.name}:{records}"
                place = f"{label}: record {name!r}"
                offset = 0
            bases = clean_bases(raw, place, offset)
            offset += len(bases)
            total += len(bases)
            if total - reported > PIECE_SIZE:
                reported = total
                report(stream.tell())
            yield Piece(name, bases, new_name is not None)
    if total == 0:
        raise UserError(f"{path} is empty: it has no bases. Give a file with at least one sequence.")


def _store_pieces(path: Path, report: Callable[[int], None]) -> Iterator[Piece]:
    store = Store(path)
    reported = 0
    for name, (start, stop) in zip(store.ids(), store.spans, strict=True):
        for first in range(start, max(stop, start + 1), PIECE_SIZE):
            if first - reported > PIECE_SIZE:
                reported = first
                report(first // 4)
            yield Piece(name, store.letters(first, min(first + PIECE_SIZE, stop)), first == start)


def read_pieces(
    paths: Paths, *, unique_ids: bool = False, column: str | None = None, on_progress: Progress | None = None
) -> Iterator[Piece]:
    """Like `read_sequences`, but a long record of FASTA, 2bit or a store comes in pieces of about 1 Mb."""
    files = find_files(paths)
    sizes = [(Store(file).folder / BASES_FILE if is_store(file) else file).stat().st_size for file in files]
    done, total = 0, sum(sizes)

    def report(position: int) -> None:
        if on_progress is not None:
            on_progress(done + position, total)

    first_seen_in: dict[str, Path] = {}
    for file, size in zip(files, sizes, strict=True):
        for piece in _store_pieces(file, report) if is_store(file) else _file_pieces(file, column, report):
            if unique_ids and piece.is_first:
                if piece.id in first_seen_in:
                    raise UserError(
                        f"{file}: duplicate id {piece.id!r}, first used in {first_seen_in[piece.id]}. "
                        "Give each record its own id (in FASTA, the first word of the header)."
                    )
                first_seen_in[piece.id] = file
            yield piece
        report(size)
        done += size


def read_sequences(
    paths: Paths, *, unique_ids: bool = False, column: str | None = None, on_progress: Progress | None = None
) -> Iterator[Record]:
    """Every record of the files, folders, globs or stores in `paths`, in order, one in memory at a time.

    A record with no id is named `file:number`. `column` names the column of a table that holds the bases.
    """
    name = None
    parts: list[str] = []
    for piece in read_pieces(paths, unique_ids=unique_ids, column=column, on_progress=on_progress):
        if piece.is_first:
            if name is not None:
                yield Record(name, "".join(parts))
            name, parts = piece.id, []
        parts.append(piece.bases.decode())
    if name is not None:
        yield Record(name, "".join(parts))
