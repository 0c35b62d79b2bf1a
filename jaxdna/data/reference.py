"""A genome opened for random access, whichever way its contigs are named."""

import collections
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdna.data.alphabet import clean_bases
from jaxdna.data.building import open_store
from jaxdna.data.files import Paths, find_files
from jaxdna.data.readers import PIECE_SIZE
from jaxdna.data.sequences import Progress
from jaxdna.errors import UserError

_REFSEQ_HUMAN = {f"nc_{number:06}": str(number) for number in range(1, 23)}
_REFSEQ_HUMAN |= {"nc_000023": "x", "nc_000024": "y", "nc_012920": "m"}
_MITOCHONDRION = ("mt", "mtdna", "mito", "mitochondrion_genome")
_NEARBY = 4096
_REGION = re.compile(r"(.+):([0-9][0-9,]{0,19})(?:(?:-|\.\.)([0-9][0-9,]{0,19}))?")


class Contig(NamedTuple):
    name: str
    """As the genome spells it."""
    length: int
    offset: int
    """Where it starts on the genome's one axis."""


class Region(NamedTuple):
    contig: Contig
    start: int
    """Counted from 0; `stop` is excluded."""
    stop: int

    def __str__(self) -> str:
        return f"{self.contig.name}:{self.start + 1}-{self.stop}"


def contig_alias(name: str) -> str:
    """The same for UCSC's, Ensembl's and RefSeq's names: chr17, 17 and NC_000017.11; chrM and MT."""
    bare = name.lower().removeprefix("chr")
    return "m" if bare in _MITOCHONDRION else _REFSEQ_HUMAN.get(bare.partition(".")[0], bare)


class Reference:
    """Contigs and their bases, in the letters ACGTN. `open_reference` makes one."""

    def __init__(
        self, files: list[Path], contigs: Iterable[Contig], letters: Callable[[int, int], bytes]
    ) -> None:
        self.files = files
        self.label = str(files[0]) if files else "the genome"
        self.label += f" and {len(files) - 1:,} more files" if len(files) > 1 else ""
        self.contigs = list(contigs)
        self._letters = letters
        self._last_read: tuple[Contig | None, int, str] = None, 0, ""
        self._by_alias = collections.defaultdict(list)
        for contig in self.contigs:
            self._by_alias[contig_alias(contig.name)].append(contig)

    def find(self, name: str) -> Contig | None:
        """The contig of that name, or else of that alias, or None."""
        similar = self._by_alias.get(contig_alias(name), [])
        matches = [contig for contig in similar if contig.name == name] or similar
        if len(matches) > 1:
            raise UserError(
                f"{self.label} has a duplicate id: {len(matches)} of its records could be {name!r}. "
                "Give each record its own id (in FASTA, the first word of the header)."
            )
        return matches[0] if matches else None

    def describe(self) -> str:
        """For messages: the genome and its first few contigs."""
        names = ", ".join(repr(contig.name) for contig in self.contigs[:5])
        more = f" and {len(self.contigs) - 5:,} more" if len(self.contigs) > 5 else ""
        return f"{self.label} (which has {names}{more})"

    def locate(self, name: str, start: int, stop: int | None, place: str) -> Region:
        """Checks an interval counted from 0. `place` begins the message, such as `peaks.bed, line 3`."""
        contig = self.find(name)
        if contig is None:
            raise UserError(
                f"{place}: there is no contig {name!r} in {self.describe()}. "
                "Use the same assembly, with the same names."
            )
        stop = contig.length if stop is None else stop
        if max(start, stop) > contig.length:
            raise UserError(
                f"{place} reaches position {max(start, stop):,}, but {contig.name} has only "
                f"{contig.length:,} bases in {self.label}. Is this the wrong assembly?"
            )
        return Region(contig, start, stop)

    def region(self, text: str) -> Region:
        """`chr17:1,001-2,000`, `chr17:1001` or `chr17`, counted from 1 with both ends included."""
        text = text.strip()
        parts = _REGION.fullmatch(text)
        if parts is None or self.find(text):
            return self.locate(text, 0, None, f"The region {text!r} (write it as chr1:1001-2000)")
        first, last = (int(number.replace(",", "")) for number in (parts[2], parts[3] or parts[2]))
        if not 1 <= first <= last:
            raise UserError(
                f"The region {text!r} must start at 1 or later, and end no earlier than it starts."
            )
        return self.locate(parts[1], first - 1, last, f"The region {text!r}")

    def fetch(self, contig: Contig, start: int, stop: int) -> str:
        """The bases from `start` up to `stop`, counted from 0 and cut at the contig's ends."""
        start, stop = max(start, 0), min(stop, contig.length)
        if start >= stop:
            return ""
        if stop - start > _NEARBY:
            # Unpacking takes several bytes a base, so a chromosome is read in pieces.
            edges = [*range(contig.offset + start, contig.offset + stop, PIECE_SIZE), contig.offset + stop]
            return "".join(self._letters(*piece).decode() for piece in itertools.pairwise(edges))
        # A read costs the same for one base as for thousands, and the next request is usually close by.
        known, first, letters = self._last_read
        if known != contig or start < first or stop > first + len(letters):
            first, last = max(start - _NEARBY, 0), min(stop + _NEARBY, contig.length)
            letters = self._letters(contig.offset + first, contig.offset + last).decode()
            self._last_read = contig, first, letters
        return letters[start - first : stop - first]


Genome = Paths | Mapping[str, str] | Reference
"""Sequence files or a store, contigs in memory by name, or a genome that is open already."""


def open_reference(
    genome: Genome, on_progress: Progress | None = None, *, column: str | None = None
) -> Reference:
    """Files are packed into the cache on first use and memory-mapped, so they need no index."""
    if isinstance(genome, Reference):
        return genome
    if isinstance(genome, Mapping):
        return _in_memory(genome)
    files = find_files(genome)
    store = open_store(files, column=column, on_progress=on_progress)
    spans = zip(store.ids(), store.spans.tolist(), strict=True)
    return Reference(
        files, (Contig(name, stop - start, start) for name, (start, stop) in spans), store.letters
    )


def _in_memory(genome: Mapping[str, str]) -> Reference:
    parts = [clean_bases(str(text).encode(), f"the contig {name!r}") for name, text in genome.items()]
    offsets = np.cumsum([0, *map(len, parts)]).tolist()
    letters = b"".join(parts)
    contigs = map(Contig, map(str, genome), map(len, parts), offsets)
    return Reference([], contigs, lambda start, stop: letters[start:stop])
