"""The features of a GFF3, GTF or GenBank file, in one system of coordinates."""

import collections
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO
from urllib.parse import unquote

from jaxdna.data.files import as_text, open_bytes
from jaxdna.data.readers import genbank_records
from jaxdna.errors import UserError

Attributes = dict[str, tuple[str, ...]]

_GENBANK = re.compile(r"^LOCUS {2}", re.MULTILINE)
_GTF_ATTRIBUTE = re.compile(r'([^\s;=]+) +(?:"([^"]*)"|([^\s;]+))')
_STRANDS = {1: "+", -1: "-"}
_GENE_TYPES = ("gene", "pseudogene")


class Feature(NamedTuple):
    """A row of GFF3 or GTF, or one part of a GenBank feature."""

    contig: str
    source: str
    type: str
    start: int
    """Counted from 0; `stop` is excluded. Across the origin, GFF3 lets `stop` pass the contig's length."""
    stop: int
    strand: str
    """`+`, `-`, or `.` if there is none."""
    attributes: Attributes

    def get(self, key: str) -> str:
        """An attribute's first value, or an empty string."""
        return next(iter(self.attributes.get(key, ())), "")


def read_features(path: Path, types: Collection[str] | None = None) -> Iterator[Feature]:
    """The features of a plain or compressed file, in its order; with `types`, only those.

    The parts of a GenBank feature share an `ID`, and each record is a feature of the type `region`.
    """
    with open_bytes(path) as stream, as_text(stream) as text:
        head = text.read(1 << 16)
        text.seek(0)
        if not head.strip():
            raise UserError(f"{path} is empty. Give annotation as GFF3, GTF or GenBank.")
        if _GENBANK.search(head):
            yield from (x for x in _read_genbank(text, path) if types is None or x.type in types)
        else:
            yield from _read_rows(text, path, types)


def join_parts(features: Iterable[Feature], types: Collection[str]) -> list[list[Feature]]:
    """The features of `types`, as a list for each transcript or protein, from left to right.

    `("exon",)` gives spliced transcripts, and `("CDS", "stop_codon")` coding sequences. Pass the `gene`
    rows too: two proteins of one gene, with no transcript between, are then told apart.
    """
    genes, parts = set(), []
    for feature in features:
        if feature.type in _GENE_TYPES:
            genes.add(feature.get("ID"))
        if feature.type in types:
            parts.append(feature)
    groups: dict[tuple, dict[tuple[int, int], Feature]] = collections.defaultdict(dict)
    for number, part in enumerate(parts):
        parents = [x for x in part.attributes.get("Parent", ()) if part.type == "exon" or x not in genes]
        name = next(filter(None, map(part.get, ("ID", "transcript_id", "gene_id", "Parent"))), f" {number}")
        for owner in parents or [name]:
            groups[part.contig, part.strand, owner][part.start, part.stop] = part
    return [[group[span] for span in sorted(group)] for group in groups.values()]


def _read_rows(text: TextIO, path: Path, types: Collection[str] | None) -> Iterator[Feature]:
    for number, line in enumerate(text, 1):
        if number > 1 and line.startswith(("##FASTA", ">")):
            return
        if not line.strip() or line.lstrip('" ').startswith("#"):
            continue
        fields = [field.strip() for field in line.split("\t")]
        if len(fields) < 9 or not all(re.fullmatch("[0-9]{1,15}", x) for x in fields[3:5]):
            raise UserError(
                f"{path}, line {number}: {line.strip()[:60]!r} is cut off, or is not GFF3, GTF or GenBank. "
                "A row has nine columns separated by tabs, with whole numbers in the fourth and fifth."
            )
        contig, source, kind, first, last, _, strand, _, attributes = fields[:9]
        if types is None or kind in types:
            if not 1 <= int(first) <= int(last):
                raise UserError(
                    f"{path}, line {number}: the {kind} runs from {first} to {last}. "
                    "Positions count from 1, and the smaller one comes first on either strand."
                )
            strand = strand if strand in ("+", "-") else "."
            yield Feature(
                unquote(contig), source, kind, int(first) - 1, int(last), strand, _parse(attributes)
            )


def _parse(column: str) -> Attributes:
    if column.startswith('"'):  # A spreadsheet quotes a cell that holds commas or quotes.
        column = column[1:-1].replace('""', '"')
    if _GTF_ATTRIBUTE.match(column):
        attributes: Attributes = {}
        for key, quoted, bare in _GTF_ATTRIBUTE.findall(column):
            attributes[key] = (*attributes.get(key, ()), quoted or bare)
        return attributes
    pairs = (pair.strip().partition("=") for pair in column.split(";"))
    return {key: tuple(map(unquote, values.split(","))) for key, _, values in pairs if key}


def _read_genbank(text: TextIO, path: Path) -> Iterator[Feature]:
    from Bio.SeqFeature import ExactPosition

    numbers = itertools.count(1)
    for record in genbank_records(text, path, features=True):
        circular = str(record.annotations.get("topology") == "circular").lower()
        yield Feature(record.id, "GenBank", "region", 0, len(record), "+", {"Is_circular": (circular,)})
        for feature in record.features:
            attributes = {key: tuple(values) for key, values in feature.qualifiers.items()}
            attributes["ID"] = (f"{feature.type}-{next(numbers)}",)
            parts = [part for part in feature.location.parts if not part.ref]
            if not all(isinstance(end, ExactPosition) for part in parts for end in (part.start, part.end)):
                attributes["partial"] = ("true",)
            for part in parts:
                span = int(part.start), int(part.end), _STRANDS.get(part.strand, ".")
                yield Feature(record.id, "GenBank", feature.type, *span, attributes)
