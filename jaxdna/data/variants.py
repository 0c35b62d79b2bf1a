"""The one way in for variants: a VCF or BCF, a table with their columns, or tuples in memory."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxdna.data.tables import find_column, open_table
from jaxdna.data.vcf import Variant, is_vcf, read_header, read_vcf
from jaxdna.errors import UserError

SITE_COLUMNS = (
    ("chrom", "chr", "chromosome", "contig", "seqnames", "seqid", "chromosomename"),
    ("pos", "position", "positionvcf", "bp", "poshg19", "poshg38", "positionhg19", "positionhg38"),
    ("ref", "referenceallelevcf", "reference", "refallele", "referenceallele"),
    ("alt", "alternateallelevcf", "alternate", "altallele", "alternateallele", "alternativeallele"),
)
VARIANT_ID_COLUMNS = ("id", "variantid", "variationid", "rsid", "name", "variant")

_COLUMNS_CURE = "Give a VCF, or a table with the columns chrom, pos (counted from 1), ref and alt."
# pandas writes 100000.0 and R writes 1e+05, both exactly. A spreadsheet's 1.23E+08 has lost digits.
_POSITION = re.compile(r"[0-9]{1,15}(\.0)?|[0-9]{1,3}(,[0-9]{3}){1,4}|[0-9](\.[0-9]+)?e\+[01][0-9]")


class Variants(NamedTuple):
    """Records that can be read more than once."""

    label: str
    records: Callable[[], Iterator[Variant]]
    header: list[str] | None = None
    """A VCF's header lines, and None for any other input."""
    file: Path | None = None


def open_variants(source: str | os.PathLike[str] | Iterable[Sequence[Any]]) -> Variants:
    """A file, or (chrom, pos, ref, alt) tuples with `pos` counted from 1."""
    if not isinstance(source, str | os.PathLike):
        records = [_from_tuple(values, f"variants[{index}]") for index, values in enumerate(source)]
        return Variants("the list of variants", lambda: iter(records))
    path = Path(source).expanduser()
    if not path.is_file():
        found = "is a folder, a pipe or a device" if path.exists() else "does not exist"
        raise UserError(f"{path} {found}. Give a saved VCF, or a table with chrom, pos, ref and alt.")
    if is_vcf(path):
        return Variants(str(path), lambda: read_vcf(path), read_header(path), path)
    return Variants(str(path), lambda: (variant for variant, _ in read_variant_table(path)), None, path)


def read_variant_table(path: Path) -> Iterator[tuple[Variant, dict[str, str]]]:
    """Each row as a variant, and its cells by column."""
    with open_table(path, SITE_COLUMNS[1], _COLUMNS_CURE) as table:
        names = [find_column(table.columns, spellings) for spellings in SITE_COLUMNS]
        if None in names:
            raise UserError(f"{path} has no column {SITE_COLUMNS[names.index(None)][0]!r}. {_COLUMNS_CURE}")
        id_column = find_column(table.columns, VARIANT_ID_COLUMNS)
        for number, row in table.rows:
            cells = dict(zip(table.columns, row, strict=True))
            site = [cells[name] for name in names if name]
            name = cells[id_column] if id_column else ""
            yield _variant(site, name, f"row {number:,}", f"{path}: "), cells


def _from_tuple(values: Sequence[Any], place: str) -> Variant:
    if isinstance(values, str) or not isinstance(values, Iterable) or len(values := list(values)) != 4:
        raise UserError(
            f"{place} must be (chrom, pos, ref, alt). To rank sequences, leave out the reference."
        )
    return _variant([str(value) for value in values], "", place, "")


def _variant(site: list[str], name: str, place: str, file: str) -> Variant:
    chrom, pos, ref, alt = site
    if not (_POSITION.fullmatch(pos) and (position := float(pos.replace(",", ""))).is_integer()):
        raise UserError(f"{file}{place} has the position {pos[:40]!r}. Write it in plain digits, from 1.")
    if not (chrom and ref and alt):
        raise UserError(
            f"{file}{place} lacks its contig or an allele. As in a VCF, both alleles of an indel start "
            "with the base before it."
        )
    alts = tuple("".join(alt.split()).split(","))
    return Variant(
        "_".join(chrom.split()), int(position), "_".join(name.split()), "".join(ref.split()), alts, place
    )
