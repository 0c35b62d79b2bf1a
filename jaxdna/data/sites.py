"""Stranded places in a genome: splice sites and starts from annotation, BED rows, and motif hits."""

import collections
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.annotations import Feature, join_parts, read_features
from jaxdna.data.bed import read_bed
from jaxdna.data.reference import Contig, Reference, Region
from jaxdna.errors import UserError

logger = logging.getLogger(__name__)

Points = tuple[NDArray[np.int64], NDArray[np.int64]]
"""Sites on the plus strand and on the minus strand. Point `p` lies between bases `p - 1` and `p`."""

SHORTEST_INTRON = 20
"""A smaller hole in a gene stands for a frameshift."""

_BED_NAME = re.compile(r"\.(bed\d*|narrowpeak|broadpeak)(\.b?gz)?$", re.IGNORECASE)
_PARTS = (("exon",), ("mRNA",), ("CDS", "stop_codon"))
_KINDS = ("splice donors", "splice acceptors", "gene starts", "start codons")


class Sites(NamedTuple):
    name: str
    width: int
    """The bases that each covers, downstream of its point."""
    find: Callable[[Region], Points]


class _Site(NamedTuple):
    kind: str
    contig: str
    point: int
    minus: bool


def read_sites(path: Path, genome: Reference) -> list[Sites]:
    """A BED file is one kind of site, and annotation gives those of the four kinds that it has."""
    found = _bed_sites(path) if _BED_NAME.search(path.name) else _annotated_sites(path, genome)
    points: dict[str, dict[tuple[Contig, bool], set[int]]] = collections.defaultdict(dict)
    absent = set()
    for kind, name, point, minus in found:
        if contig := genome.find(name):
            genome.locate(name, point, point, f"A site of {path}")
            points[kind].setdefault((contig, minus), set()).add(point)
        else:
            absent.add(name)
    if not points:
        raise UserError(
            f"{path} names contigs such as {min(absent)!r}, and none is in {genome.describe()}. "
            "Use the same assembly, with the same names."
            if absent
            else f"{path} has no sites: no BED rows, and no genes, exons or coding sequences."
        )
    if absent:
        logger.warning("the genome lacks %d contigs of %s, such as %r", len(absent), path, min(absent))
    return [_listed(kind, points[kind]) for kind in (path.name, *_KINDS) if kind in points]


def _listed(name: str, points: dict[tuple[Contig, bool], set[int]]) -> Sites:
    ordered = {key: np.array(sorted(values), np.int64) for key, values in points.items()}

    def on_strand(region: Region, minus: bool) -> NDArray[np.int64]:
        own = ordered.get((region.contig, minus), np.zeros(0, np.int64))
        # A site belongs to the first base that it reads, which on the minus strand is left of its point.
        first, last = np.searchsorted(own, [region.start + minus, region.stop + minus])
        return own[first:last]

    return Sites(name, 0, lambda region: (on_strand(region, False), on_strand(region, True)))


def _bed_sites(path: Path) -> Iterator[_Site]:
    """A stranded row's 5' end, and any other's middle."""
    for row in read_bed(path):
        point = {"+": row.start, "-": row.stop}.get(row.strand, (row.start + row.stop) // 2)
        yield _Site(path.name, row.contig, point, row.strand == "-")


def _annotated_sites(path: Path, genome: Reference) -> Iterator[_Site]:
    types = {"gene", *itertools.chain(*_PARTS)}
    features = [feature for feature in read_features(path, types) if feature.strand != "."]
    groups = {kinds: join_parts(features, kinds) for kinds in [("gene",), *_PARTS]}
    for kinds, chains in groups.items():
        for parts in chains:
            contig = genome.find(parts[0].contig)
            if contig and _crosses_origin(parts, contig):
                continue
            if kind := {"gene": "gene starts", "CDS": "start codons"}.get(kinds[0]):
                minus = parts[0].strand == "-"
                yield _Site(kind, parts[0].contig, parts[-1].stop if minus else parts[0].start, minus)
            # In GFF3 an mRNA is one row, and the rows under one gene are its isoforms.
            if kinds != ("gene",) and (kinds != ("mRNA",) or parts[0].source == "GenBank"):
                yield from _splice_sites(parts)


def _crosses_origin(parts: list[Feature], contig: Contig) -> bool:
    if len(parts) > 1 and (parts[0].start, parts[-1].stop) == (0, contig.length):
        return True
    return parts[0].start < contig.length < parts[-1].stop


def _splice_sites(parts: Iterable[Feature]) -> Iterator[_Site]:
    for left, right in itertools.pairwise(parts):
        if right.start - left.stop >= SHORTEST_INTRON:
            minus = left.strand == "-"
            donor, acceptor = (right.start, left.stop) if minus else (left.stop, right.start)
            yield _Site("splice donors", left.contig, donor, minus)
            yield _Site("splice acceptors", left.contig, acceptor, minus)
