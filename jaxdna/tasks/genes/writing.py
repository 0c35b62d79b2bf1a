"""Genes as GFF3, and their proteins as FASTA."""

import gzip
import textwrap
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jaxdna
from jaxdna.data.genes import Span
from jaxdna.data.reference import Contig

GFF_SUFFIXES = (".gff3", ".gff", ".gff3.gz", ".gff.gz")
PROTEIN_SUFFIXES = (".faa", ".fa", ".fasta", ".faa.gz", ".fa.gz", ".fasta.gz")

_PLAIN = ".:^*$@!+_?-|"
"""What GFF3 lets a name hold unescaped, besides letters and digits."""


class Gene(NamedTuple):
    id: str
    contig: str
    start: int
    """Counted from 0; `stop` is excluded, and passes the contig's length if the gene crosses the origin."""
    stop: int
    strand: str
    lacks_start: bool
    """It runs into a gap or the contig's end before any start codon."""
    lacks_stop: bool
    probability: float
    start_probability: float
    protein: str

    @property
    def span(self) -> Span:
        return Span(self.contig, self.start, self.stop, self.strand)


def write_lines(file: Path, lines: Iterable[str], compressed: bool) -> None:
    opener: Any = gzip.open if compressed else open
    with opener(file, "wt", encoding="utf-8", newline="\n") as text:
        text.writelines(f"{line}\n" for line in lines)


def gff_lines(
    genes: Iterable[Gene], contigs: Iterable[Contig], circular: Collection[str], table: int
) -> Iterator[str]:
    """A `region` row for each contig, and a `gene` and a `CDS` row for each gene."""
    rows: dict[str, list[str]] = {}
    yield "##gff-version 3"
    yield f"#!processor jaxdna {jaxdna.__version__}"
    for name, length, _ in contigs:
        yield f"##sequence-region {_escaped(name)} 1 {length}"
        attributes = f"ID={_escaped(name)}.region" + ";Is_circular=true" * (name in circular)
        rows[name] = [_row(name, "region", 1, length, ".", "+", ".", attributes)]
    for gene in genes:
        name, place = _escaped(gene.id), (gene.start + 1, gene.stop, f"{gene.probability:.3f}", gene.strand)
        about = f"transl_table={table};start_probability={gene.start_probability:.3f}{_partial(gene)}"
        rows[gene.contig] += [
            _row(gene.contig, "gene", *place, ".", f"ID={name}.gene;locus_tag={name}{_partial(gene)}"),
            _row(gene.contig, "CDS", *place, 0, f"ID={name};Parent={name}.gene;locus_tag={name};{about}"),
        ]
    for own in rows.values():
        yield from own


def protein_lines(genes: Iterable[Gene]) -> Iterator[str]:
    for gene in genes:
        partial = " partial" * (gene.lacks_start or gene.lacks_stop)
        yield f">{gene.id} {gene.contig}:{gene.start + 1}-{gene.stop}({gene.strand}){partial}"
        yield from textwrap.wrap(gene.protein, 60)


def _row(contig: str, *fields: object) -> str:
    return "\t".join([_escaped(contig), "jaxdna", *map(str, fields)])


def _escaped(name: str) -> str:
    return quote(name, _PLAIN).replace("~", "%7E")


def _partial(gene: Gene) -> str:
    """In NCBI's terms, where `start_range` is the left end on either strand."""
    left, right = (gene.lacks_start, gene.lacks_stop)[:: 1 if gene.strand == "+" else -1]
    ranges = f";start_range=.,{gene.start + 1}" * left + f";end_range={gene.stop},." * right
    return ranges and f";partial=true{ranges}"
