"""What is known of variants and mutants: ClinVar's verdicts, or a table's classes or measurements.

A label is 1 for damaging and 0 for benign, or a measurement. NaN stands for none.
"""

import logging
import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from jaxdna.data.files import TABLE_SUFFIXES, has_suffix
from jaxdna.data.reference import contig_alias
from jaxdna.data.rows import is_missing, parse_numbers, read_rows
from jaxdna.data.tables import ID_COLUMNS, find_column, open_table
from jaxdna.data.variants import SITE_COLUMNS, VARIANT_ID_COLUMNS, Variants, read_variant_table
from jaxdna.data.vcf import Variant
from jaxdna.errors import UserError

logger = logging.getLogger(__name__)

LABEL_COLUMNS = (
    *("label", "labels", "clnsig", "clinicalsignificance", "measurement", "measured", "dmsscore", "fitness"),
    *("functionscore", "functionscoremean", "score", "activity", "expression", "effect", "class", "value"),
    *("target", "y"),
)
CLINVAR_KEY = "CLNSIG"

_DAMAGING = {
    "pathogenic",
    "likelypathogenic",
    "damaging",
    "deleterious",
    "lof",
    "nonfunctional",
    "true",
    "yes",
}
_BENIGN = {"benign", "likelybenign", "neutral", "tolerated", "func", "functional", "false", "no"}
_IN_DOUBT = ("uncertain", "conflicting")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_TABLE_SUFFIXES = (*TABLE_SUFFIXES, ".parquet", ".pq")
_LABELS_CURE = "A table of labels needs a column id, or the columns chrom, pos, ref and alt."


class Labels(NamedTuple):
    source: str
    """Where they come from, for the report."""
    of: Callable[[Variant, int], float]
    """Takes a record and the index of one of its alternative alleles."""
    listed: int = 0
    """How many there are, if they come from a table of their own."""


def verdict(text: str) -> float:
    """`Likely_pathogenic` and `Benign,_other` have one; uncertain or conflicting terms do not."""
    terms = {re.sub(r"[\W_]", "", term) for term in re.split(r"[,|/;]", text.casefold())}
    damaging, benign = bool(terms & _DAMAGING), bool(terms & _BENIGN)
    in_doubt = any(term.startswith(_IN_DOUBT) for term in terms)
    return math.nan if damaging == benign or in_doubt else float(damaging)


class LabelColumn:
    """Collects one column of a table, whose cells can be read only once all are known."""

    def __init__(self, path: Path, column: str | None, required: bool = False) -> None:
        self._path, self._asked, self._required = path, column, required or column is not None
        self.name: str | None = None
        self._cells: list[str] = []
        self._places: list[str] = []

    def add(self, cells: Mapping[str, str], place: str) -> bool:
        """False if the table has no labels."""
        self.name = self.name or find_column(cells, [self._asked] if self._asked else LABEL_COLUMNS)
        if self.name is None:
            if self._required:
                raise UserError(
                    f"{self._path} has no column {self._asked or 'label'!r}, only {list(cells)}. "
                    "Name the one with the labels or measurements with --label-column."
                )
            return False
        self._cells.append(cells.get(self.name, ""))
        self._places.append(place)
        return True

    def values(self) -> list[float] | None:
        """None if a column that nobody asked for turns out to hold something else."""
        if self.name is None:
            return None
        verdicts = {cell: verdict(cell) for cell in set(self._cells)}
        words = sum(not math.isnan(verdicts[cell]) for cell in self._cells)
        if words > sum(bool(_NUMBER.match(cell)) for cell in self._cells):
            left_out = [
                cell for cell, value in verdicts.items() if math.isnan(value) and not is_missing(cell)
            ]
            if left_out:
                shown = ", ".join(map(repr, sorted(left_out)[:5]))
                logger.info("%s: labels such as %s are neither damaging nor benign.", self._path, shown)
            return [verdicts[cell] for cell in self._cells]
        try:
            return parse_numbers(self._cells, self._places, self.name).tolist()
        except UserError as error:
            message = f"{error} Classes are 1 and 0, or words such as pathogenic and benign."
            if self._required:
                raise UserError(message) from None
            logger.warning("%s The scores are not compared with that column.", message)
            return None


def open_labels(variants: Variants, table: Path | None, column: str | None) -> Labels | None:
    """Those of `table`; or else the input's own, from a VCF's INFO or a table's column."""
    if table is not None:
        return _joined(table, column)
    if variants.header is not None:
        return _from_info(variants, column)
    if variants.file is None:
        return None
    labels = LabelColumn(variants.file, column)
    places = []
    for variant, cells in read_variant_table(variants.file):
        if not labels.add(cells, f"{variants.file}: {variant.place}"):
            break
        places.append(variant.place)
    if (values := labels.values()) is None:
        return None
    by_place = dict(zip(places, values, strict=True))
    return Labels(str(labels.name), lambda variant, _: by_place[variant.place])


def _from_info(variants: Variants, key: str | None) -> Labels:
    if key is not None and all(variant.info(key) is None for variant in variants.records()):
        raise UserError(f"{variants.label}: no record has {key!r} in its INFO. Name a key that holds labels.")

    def label(variant: Variant, allele: int) -> float:
        text = variant.info(key or CLINVAR_KEY) or ""
        if len(variant.alts) > 1:
            # One verdict for several alleles does not say which of them it is about.
            each = re.split(r",(?!_)", text)
            text = each[allele] if len(each) == len(variant.alts) else ""
        # ClinVar's oldest files have codes, which are no measurements.
        return float(text) if key and _NUMBER.fullmatch(text) else verdict(text)

    return Labels(key or CLINVAR_KEY, label)


def mutant_labels(
    files: list[Path], ids: Iterable[str], table: Path | None, column: str | None, bases_column: str | None
) -> tuple[str, list[float]] | None:
    """Their source and a label for each sequence: by id from `table`, or else from the input's own rows."""
    if table is not None:
        source, known = _read_labels(table, column, by_site=False)
        values = [known.get(name, math.nan) for name in ids]
        if all(map(math.isnan, values)):
            raise UserError(f"{table} has none of the sequences' ids. Name them alike in both files.")
        return source, values
    if not (files and all(has_suffix(file, _TABLE_SUFFIXES) for file in files)):
        if column is not None:
            raise UserError(f"Only a table has a column {column!r}. Give the labels by id with --labels.")
        return None
    labels = LabelColumn(files[0], column)
    if not all(labels.add(row.cells, row.place) for file in files for row in read_rows(file, bases_column)):
        return None
    found = labels.values()
    return None if found is None else (str(labels.name), found)


def _joined(path: Path, column: str | None) -> Labels:
    """Matches rows to alleles by chrom, pos, ref and alt, or by id if the table has no positions."""
    with open_table(path, (*VARIANT_ID_COLUMNS, *SITE_COLUMNS[1]), _LABELS_CURE) as table:
        by_site = all(find_column(table.columns, spellings) for spellings in SITE_COLUMNS)
    source, known = _read_labels(path, column, by_site)

    def label(variant: Variant, allele: int) -> float:
        if by_site:
            return known.get(_site(variant, allele), math.nan)
        # An id does not say which of several alleles its label is about.
        ids = variant.id.split(";") if len(variant.alts) == 1 else []
        return next((known[name] for name in ids if name in known), math.nan)

    return Labels(source, label, len(known))


def _read_labels(path: Path, column: str | None, by_site: bool) -> tuple[str, dict[Hashable, float]]:
    labels, keyed = LabelColumn(path, column, required=True), []
    for key, cells, place in _rows_by_site(path) if by_site else _rows_by_id(path):
        labels.add(cells, f"{path}: {place}")
        keyed.append((key, place))
    known: dict[Hashable, float] = {}
    for (key, place), value in zip(keyed, labels.values() or [], strict=True):
        if key not in ("", ".") and not math.isnan(value) and known.setdefault(key, value) != value:
            raise UserError(f"{path}: {place} is a duplicate with another label. Keep one row for each.")
    if not known:
        raise UserError(f"{path} is empty: it has no labels.")
    return f"{path}: {labels.name}", known


def _rows_by_site(path: Path) -> Iterator[tuple[Hashable, dict[str, str], str]]:
    for variant, cells in read_variant_table(path):
        yield from ((_site(variant, allele), cells, variant.place) for allele in range(len(variant.alts)))


def _rows_by_id(path: Path) -> Iterator[tuple[Hashable, dict[str, str], str]]:
    with open_table(path, (*VARIANT_ID_COLUMNS, *ID_COLUMNS), _LABELS_CURE) as table:
        for number, row in table.rows:
            cells = dict(zip(table.columns, row, strict=True))
            yield cells[table.key], cells, f"row {number:,}"


def _site(variant: Variant, allele: int) -> Hashable:
    return contig_alias(variant.chrom), variant.pos, variant.ref.upper(), variant.alts[allele].upper()
