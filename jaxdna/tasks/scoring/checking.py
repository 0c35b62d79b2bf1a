"""A first pass over variants. It is far quicker than a model, so a wrong assembly is refused early."""

import collections
import dataclasses
import logging

from jaxdna.data.alleles import OK, Site, check_site, explain_mismatch
from jaxdna.data.reference import Reference
from jaxdna.data.variants import Variants
from jaxdna.data.vcf import Variant, declared_lengths
from jaxdna.errors import UserError

logger = logging.getLogger(__name__)

# On the wrong assembly a quarter of single bases still agree by chance, and would get meaningless scores.
_WRONG_ASSEMBLY_SHARE = 0.4
_WRONG_ASSEMBLY_RECORDS = 10
_MOST_EXAMPLES = 20
_CAUSES = {
    "strand": "REF is the reference's other strand",
    "swapped": "ALT is the reference's allele, so the two may be swapped",
    "other": "neither allele is the reference's",
}


@dataclasses.dataclass
class Findings:
    sites: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """Records by the status of their REF."""
    causes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    contigs: dict[str, bool] = dataclasses.field(default_factory=dict)
    """Each name in the input, and whether the reference has it."""
    examples: dict[str, list[str]] = dataclasses.field(default_factory=lambda: collections.defaultdict(list))

    def add(self, variant: Variant, site: Site) -> None:
        self.sites[site.status] += 1
        self.contigs[variant.chrom] = site.contig is not None
        if site.status == "ref_mismatch":
            self.causes[explain_mismatch(variant, site)] += 1
        if site.status in ("ref_mismatch", "outside_contig") and self.sites[site.status] <= _MOST_EXAMPLES:
            self.examples[site.status].append(_example(variant, site))


def check_variants(variants: Variants, genome: Reference) -> Findings:
    """Refuses variants of another assembly, and warns of the records that do not fit this one."""
    found = Findings()
    for variant in variants.records():
        found.add(variant, check_site(variant, genome))
    _refuse_misfit(found, variants, genome)
    if variants.header is not None and not any("#CHROM" in line[:7] for line in variants.header):
        logger.warning(
            "%s has no header (no #CHROM line). Its columns are read as CHROM, POS, ID, REF and ALT.",
            variants.label,
        )
    if absent := [repr(name) for name, present in found.contigs.items() if not present]:
        logger.warning(
            "%s: %s on contigs that %s lacks, and marked unknown_contig: %s",
            *(variants.label, _records(found.sites["unknown_contig"]), genome.label, _first(absent, ", ")),
        )
    if count := found.sites["outside_contig"]:
        logger.warning(
            "%s: %s outside the contig, and marked outside_contig. Is this the wrong assembly?%s%s",
            *(variants.label, _records(count), _length_hint(found, variants, genome)),
            _listed(found.examples["outside_contig"], count),
        )
    if count := found.sites["ref_mismatch"]:
        doubt = (
            " Is this the wrong assembly?" if _mismatches_abound(found) else " Correct them to score them."
        )
        logger.warning(
            "%s: %s marked ref_mismatch and not scored, because REF differs from %s (%s).%s%s",
            *(variants.label, _records(count), genome.label, _causes(found), doubt),
            _listed(found.examples["ref_mismatch"], count),
        )
    return found


def _refuse_misfit(found: Findings, variants: Variants, genome: Reference) -> None:
    if not found.sites:
        raise UserError(f"{variants.label} is empty: it has no variants.")
    if not any(found.contigs.values()):
        names = _first(list(map(repr, found.contigs)), ", ", 5)
        raise UserError(
            f"{variants.label} names the contigs {names}, and none is in {genome.describe()}. Is this the "
            "wrong assembly? Give the genome that the variants were called on, with the same names."
        )
    if (
        found.causes.total() >= _WRONG_ASSEMBLY_RECORDS
        and _mismatches_abound(found)
        and not found.causes["other"]
    ):
        raise UserError(
            f"{variants.label}: REF differs from {genome.label} in too many records to trust the others "
            f"({_causes(found)}). Make REF the reference's allele on the plus strand."
        )
    wrong = found.sites["ref_mismatch"] + (0 if found.sites[OK] else found.sites["outside_contig"])
    if wrong >= _WRONG_ASSEMBLY_RECORDS and (_mismatches_abound(found) or not found.sites[OK]):
        example = (found.examples["ref_mismatch"] or found.examples["outside_contig"])[0]
        raise UserError(
            f"{variants.label} does not fit {genome.label}: REF differs or lies outside the contig in "
            f"{wrong:,} records and agrees in {found.sites[OK]:,} ({example}). This is the wrong assembly, "
            f"or the positions do not count from 1.{_length_hint(found, variants, genome)} "
            "Give the genome that the variants were called on."
        )


def _causes(found: Findings) -> str:
    return "; ".join(f"in {number:,}, {_CAUSES[cause]}" for cause, number in found.causes.most_common())


def _mismatches_abound(found: Findings) -> bool:
    return found.sites["ref_mismatch"] > _WRONG_ASSEMBLY_SHARE * (
        found.sites["ref_mismatch"] + found.sites[OK]
    )


def _length_hint(found: Findings, variants: Variants, genome: Reference) -> str:
    """Lengths that differ are no fault by themselves, since a reference may hold part of a chromosome."""
    for name, length in declared_lengths(variants.header or []).items():
        if name in found.contigs and (contig := genome.find(name)) and contig.length != length:
            return f" The header gives {name} {length:,} bases, and the reference {contig.length:,}."
    return ""


def _example(variant: Variant, site: Site) -> str:
    where = f"{variant.place}: {variant.chrom}:{variant.pos}"
    if site.contig and not site.found:
        return f"{where}, but the contig has {site.contig.length:,} bases"
    return f"{where} has REF {_short(variant.ref)}, but the reference has {_short(site.found)}"


def _short(bases: str) -> str:
    return bases if len(bases) <= 30 else f"{bases[:30]}..."


def _records(count: int) -> str:
    return "1 record is" if count == 1 else f"{count:,} records are"


def _first(names: list[str], separator: str, most: int = _MOST_EXAMPLES) -> str:
    return separator.join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _listed(examples: list[str], count: int) -> str:
    more = [f"and {count - len(examples):,} more"] if count > len(examples) else []
    return "".join(f"\n  {line}" for line in examples + more)
