"""What a job reads: strings, the records of files or regions of a genome, none of them whole in memory."""

import array
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.alphabet import MASK, clean_sequence
from jaxdna.data.bed import read_bed
from jaxdna.data.files import Paths, find_files
from jaxdna.data.readers import PIECE_SIZE
from jaxdna.data.reference import Reference, Region, open_reference
from jaxdna.data.sequences import Piece, Progress, read_pieces
from jaxdna.data.tokenizer import Tokenizer
from jaxdna.errors import UserError
from jaxdna.tasks.shapes import Lengths, window_lengths
from jaxdna.tasks.survey import survey

Source = Paths | Mapping[str, str]
"""Sequence files, or sequences by their ids."""
Regions = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
"""BED files, and regions such as `chr1:1001-2000`."""

_BASES_READ_AHEAD = 2**25
_COMPLEMENT = str.maketrans("ACGT", "TGCA")


class Strip(NamedTuple):
    """A sequence whose length is known before it is read."""

    id: str
    length: int
    pieces: Iterable[str]


@dataclasses.dataclass(frozen=True)
class Input:
    sequences: Iterable[Strip]
    """To be read once, each sequence before the next."""
    lengths: Sequence[int] | None
    """None for a stream too long to count ahead."""
    files: Sequence[Path] = ()
    repeated_ids: int = 0
    first_empty: str | None = None

    @property
    def bases(self) -> int:
        return sum(self.lengths or ())

    def expected(self, context: int, passes: int = 1) -> Lengths | None:
        return None if self.lengths is None else window_lengths(self.lengths, context, passes)


class Tape:
    """The ids of one sequence, read from its start to its end."""

    def __init__(self, sequence: Strip, tokenizer: Tokenizer) -> None:
        self._id, self._pieces = sequence.id, map(tokenizer.encode, sequence.pieces)
        self._ids, self._start = np.zeros(0, np.int32), 0

    def read(self, start: int, stop: int) -> NDArray[np.int32]:
        """What lies before `start` cannot be read again."""
        self._ids, self._start = self._ids[start - self._start :], start
        while len(self._ids) < stop - start:
            piece = next(self._pieces, None)
            if piece is None:
                raise UserError(f"the record {self._id!r} changed while it was read; run this again")
            self._ids = np.concatenate([self._ids, piece]) if len(self._ids) else piece
        return self._ids[: stop - start]


def open_input(
    source: Source,
    regions: Regions | None = None,
    column: str | None = None,
    on_progress: Progress | None = None,
) -> Input:
    """Checks the whole of the input, which is far quicker than a model, so that mistakes show early."""
    if regions is not None:
        files = [] if isinstance(source, Mapping) else find_files(source)
        return _from_regions(open_reference(source, on_progress, column=column), listed(regions), files)
    if isinstance(source, Mapping):
        sequences = [_whole(str(name), clean_sequence(text, f"{name!r}")) for name, text in source.items()]
        return Input(sequences, [sequence.length for sequence in sequences])
    files = find_files(source)
    found = survey(files, column, on_progress)
    records = _records(read_pieces(files, column=column), found.lengths)
    return Input(records, found.lengths, files, found.repeated_ids, found.first_empty)


def from_strings(sequences: Iterable[str]) -> Input:
    """Of clean sequences. A stream is read some way ahead, since knowing its lengths saves padding."""
    stream = (_whole(str(index), text) for index, text in enumerate(sequences))
    ahead, bases = [], 0
    for sequence in stream:
        ahead.append(sequence)
        bases += max(sequence.length, 256)
        if bases > _BASES_READ_AHEAD:
            return Input(itertools.chain(iter(ahead), stream), None)
    return Input(ahead, [sequence.length for sequence in ahead])


def _whole(name: str, text: str) -> Strip:
    return Strip(name, len(text) - (len(MASK) - 1) * text.count(MASK), [text])


def _records(pieces: Iterable[Piece], lengths: Sequence[int]) -> Iterator[Strip]:
    number = 0

    def record_of(piece: Piece) -> tuple[int, str]:
        nonlocal number
        number += piece.is_first
        return number, piece.id

    for ((_, name), own), length in zip(itertools.groupby(pieces, record_of), lengths, strict=True):
        yield Strip(name, length, (piece.bases.decode() for piece in own))


class NamedRegion(NamedTuple):
    id: str
    region: Region
    strand: str


def listed(given: Regions) -> list[str]:
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def read_regions(genome: Reference, regions: Sequence[str]) -> Iterator[NamedRegion]:
    """In the order given. A region with no name of its own is named by its place, counted from 1."""
    if not regions:
        raise UserError("the list of regions is empty; leave it out to use the whole input")
    for given in regions:
        path = Path(given).expanduser()
        if os.path.isfile(path):  # noqa: PTH113, since `Path.is_file` raises on an overlong name.
            yield from _bed_regions(genome, path)
        elif ":" in given or genome.find(given):
            region = genome.region(given)
            yield NamedRegion(str(region), region, ".")
        else:
            raise UserError(f"{given} is no BED file, and no contig of {genome.describe()}. Check the name.")


def _bed_regions(genome: Reference, path: Path) -> Iterator[NamedRegion]:
    row = None
    for row in read_bed(path):
        place = f"{path}, line {row.line}"
        region = genome.locate(row.contig, row.start, row.stop, place)
        if row.start == row.stop:
            raise UserError(f"{place}: the region has no bases. BED counts from 0, and leaves out the end.")
        unnamed = f"{region}(-)" if row.strand == "-" else str(region)
        yield NamedRegion(unnamed if row.name in ("", ".") else row.name, region, row.strand)
    if row is None:
        raise UserError(f"{path} is empty: it has no intervals.")


def region_sequence(genome: Reference, named: NamedRegion) -> Strip:
    """A region on the minus strand reads as its reverse complement."""
    contig, start, stop = named.region
    starts = range(start, stop, PIECE_SIZE)
    orient: Callable[[str], str] = str
    if named.strand == "-":
        starts, orient = starts[::-1], lambda bases: bases[::-1].translate(_COMPLEMENT)
    pieces = (orient(genome.fetch(contig, first, min(first + PIECE_SIZE, stop))) for first in starts)
    return Strip(named.id, stop - start, pieces)


def _from_regions(genome: Reference, regions: list[str], files: list[Path]) -> Input:
    lengths, id_hashes, first_empty = array.array("q"), array.array("q"), None
    for name, region, _ in read_regions(genome, regions):
        lengths.append(region.stop - region.start)
        id_hashes.append(hash(name))
        first_empty = first_empty or (None if lengths[-1] else name)
    sequences = (region_sequence(genome, named) for named in read_regions(genome, regions))
    repeated = len(id_hashes) - len(np.unique(id_hashes))
    return Input(sequences, lengths, [*files, *map(Path, regions)], repeated, first_empty)
