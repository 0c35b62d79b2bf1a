"""What an allele changes in a genome, or the reason why that cannot be said."""

import re
from typing import NamedTuple

from jaxdna.data.alphabet import clean_bases
from jaxdna.data.reference import Contig, Reference
from jaxdna.data.vcf import Variant

OK = "ok"
REASONS = {
    "unknown_contig": "the reference has no such contig",
    "outside_contig": "REF lies outside the contig",
    "ref_mismatch": "REF differs from the reference",
    "unknown_base": "an allele or the reference has N or an IUPAC code there",
    "invalid_allele": "an allele is not made of bases",
    "symbolic": "a symbolic allele, such as <DEL>, has no sequence",
    "breakend": "a breakend has no sequence of its own",
    "spanning_deletion": "the allele * stands for a deletion in another record",
    "no_alt": "the record has no alternative allele",
    "same_as_ref": "ALT equals REF",
    "no_context": "there is no known base beside the change",
}

_LETTERS = re.compile(r"[ACGTUNRYSWKMBDHV]+", re.IGNORECASE)
_COMPLEMENT = str.maketrans("ACGT", "TGCA")
_SHIFT_AT_ONCE = 256


class Change(NamedTuple):
    """`ref`, at `start` (counted from 0), becomes `alt`. One of the two may be empty."""

    contig: Contig
    start: int
    ref: str
    alt: str


class Site(NamedTuple):
    """What the reference says of a record's REF."""

    status: str
    contig: Contig | None = None
    found: str = ""
    """The reference's bases there."""


def check_site(variant: Variant, genome: Reference) -> Site:
    contig = genome.find(variant.chrom)
    if contig is None:
        return Site("unknown_contig")
    if (ref := _bases(variant.ref)) is None:
        return Site("invalid_allele", contig)
    start = variant.pos - 1
    if start < 0 or start + len(ref) > contig.length:
        return Site("outside_contig", contig)
    found = genome.fetch(contig, start, start + len(ref))
    if found == ref and "N" not in ref:
        return Site(OK, contig, found)
    differs = any(
        ours != theirs and "N" not in (ours, theirs) for ours, theirs in zip(found, ref, strict=True)
    )
    return Site("ref_mismatch" if differs else "unknown_base", contig, found)


def explain_mismatch(variant: Variant, site: Site) -> str:
    """`strand`, `swapped` or `other`. An A/T or C/G variant could be either, and counts as `strand`."""
    if site.found[::-1].translate(_COMPLEMENT) == _bases(variant.ref):
        return "strand"
    return "swapped" if site.found in map(_bases, variant.alts) else "other"


def find_changes(variant: Variant, genome: Reference) -> list[Change | str]:
    """For each alternative allele, its change or a key of `REASONS`."""
    site = check_site(variant, genome)
    if site.contig is None or site.status not in (OK, "unknown_base"):
        return [site.status] * len(variant.alts)
    changes: list[Change | str] = []
    for text in variant.alts:
        if (alt := _bases(text)) is None:
            changes.append(_kind_without_bases(text))
        elif site.status != OK or "N" in alt:
            changes.append("unknown_base")
        elif alt == site.found:
            changes.append("same_as_ref")
        else:
            changes.append(_normalised(Change(site.contig, variant.pos - 1, site.found, alt), genome))
    return changes


def _bases(allele: str) -> str | None:
    return clean_bases(allele.encode(), "an allele").decode() if _LETTERS.fullmatch(allele) else None


def _kind_without_bases(allele: str) -> str:
    if allele in (".", "*"):
        return "no_alt" if allele == "." else "spanning_deletion"
    if "[" in allele or "]" in allele or _LETTERS.fullmatch(allele.strip(".")):
        return "breakend"
    return "symbolic" if "<" in allele and ">" in allele else "invalid_allele"


def _normalised(change: Change, genome: Reference) -> Change:
    """The same for every spelling of a variant: without shared bases, and as far left as it goes."""
    contig, start, ref, alt = change
    shared = _shared_length(ref[::-1], alt[::-1])
    ref, alt = ref[: len(ref) - shared], alt[: len(alt) - shared]
    shared = _shared_length(ref, alt)
    start, ref, alt = start + shared, ref[shared:], alt[shared:]
    if ref and alt:
        return Change(contig, start, ref, alt)
    moving, shift = ref or alt, _SHIFT_AT_ONCE
    while shift == _SHIFT_AT_ONCE:
        before = genome.fetch(contig, start - _SHIFT_AT_ONCE, start)
        shift = _shared_length(before[::-1], (before + moving)[::-1])
        start, moving = start - shift, (before[len(before) - shift :] + moving)[: len(moving)]
    return Change(contig, start, moving if ref else "", moving if alt else "")


def _shared_length(one: str, other: str) -> int:
    differences = (at for at, (ours, theirs) in enumerate(zip(one, other, strict=False)) if ours != theirs)
    return next(differences, min(len(one), len(other)))
