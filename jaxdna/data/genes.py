"""The protein-coding genes of a prokaryote's annotation."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from jaxdna.data.annotations import Feature, join_parts, read_features
from jaxdna.data.reference import Reference
from jaxdna.errors import UserError

_CODING = ("CDS", "stop_codon")
_WHOLE_CONTIGS = ("region", "chromosome")


class Span(NamedTuple):
    """Where a gene lies, with its stop codon."""

    contig: str
    start: int
    """Counted from 0; `stop` is excluded, and passes the contig's length if the gene crosses the origin."""
    stop: int
    strand: str


class KnownGenes(NamedTuple):
    genes: list[Span]
    pseudogenes: list[Span]


def read_genes(path: Path, genome: Reference) -> KnownGenes:
    """The genes of a GFF3, GTF or GenBank file, with the contig names of `genome`."""
    features = list(read_features(path, (*_CODING, *_WHOLE_CONTIGS, "gene", "pseudogene")))
    broken = {x.get("ID") for x in features if x.type == "pseudogene"} - {""}
    genes: dict[Span, None] = {}
    pseudogenes: dict[Span, None] = {}
    for parts in join_parts(features, _CODING):
        first = parts[0]
        is_pseudo = first.get("Parent") in broken or any(
            first.attributes.get(key, ("false",)) != ("false",) for key in ("pseudo", "pseudogene")
        )
        (pseudogenes if is_pseudo else genes)[_locate(parts, path, genome)] = None
    if not genes:
        raise UserError(f"{path} has no CDS feature. Give annotation with protein-coding genes.")
    _check_lengths(features, path, genome)
    return KnownGenes(list(genes), list(pseudogenes))


def _locate(parts: list[Feature], path: Path, genome: Reference) -> Span:
    first = parts[0]
    place = f"{path}: the CDS at {first.contig}:{first.start + 1}-{first.stop}"
    if first.strand == ".":
        raise UserError(f"{place} has no strand. Put + or - in the seventh column.")
    start, stop = first.start, max(part.stop for part in parts)
    # Only the end of a gene that crosses the origin may lie beyond its contig.
    contig = genome.locate(first.contig, start + 1, stop - start, place).contig
    if len(parts) > 1 and (start, stop) == (0, contig.length):
        # The widest hole between the parts is the rest of the circle.
        hole = max(range(1, len(parts)), key=lambda i: parts[i].start - parts[i - 1].stop)
        if parts[hole].start - parts[hole - 1].stop > 3:
            start, stop = parts[hole].start, parts[hole - 1].stop + contig.length
    return Span(contig.name, start, stop, first.strand)


def _check_lengths(features: Iterable[Feature], path: Path, genome: Reference) -> None:
    for feature in features:
        is_whole = feature.type in _WHOLE_CONTIGS and feature.start == 0
        if is_whole and ("Is_circular" in feature.attributes or feature.get("gbkey") == "Src"):
            contig = genome.find(feature.contig)
            if contig is not None and contig.length != feature.stop:
                raise UserError(
                    f"{path} gives {feature.contig} {feature.stop:,} bases, but it has {contig.length:,} in "
                    f"{genome.label}. Is this the wrong assembly? Use the annotation that was made for it."
                )
