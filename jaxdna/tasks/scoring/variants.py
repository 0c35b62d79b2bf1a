"""Scores of variants against a genome. Higher means that the model finds the change less likely."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jaxtyping import PyTree

from jaxdna.data.alleles import OK, Change, find_changes
from jaxdna.data.reference import Reference
from jaxdna.data.vcf import Variant
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.marginals import MOST_MASKS, Query, marginals

FLANK = 3
"""How many bases on each side of an indel are scored: one of each position in a codon."""


class AlleleScore(NamedTuple):
    score: float | None
    status: str
    """`ok`, or a key of `alleles.REASONS`."""
    kind: str = ""
    """`snv`, `mnv` or `indel`, if there is a score."""


class _Comparison(NamedTuple):
    """Equally many masked bases on the two haplotypes, so that neither gains by being shorter."""

    kind: str
    ref: list[Query]
    alt: list[Query]


def score_variants(
    module: MaskedModel, variables: PyTree, variants: Iterable[Variant], genome: Reference, window: int
) -> Iterator[tuple[Variant, list[AlleleScore]]]:
    """Each record with a result for each of its alternative alleles, in order."""

    def items() -> Iterator[tuple[tuple[Variant, list[_Comparison | str]], list[Query]]]:
        for variant in variants:
            plans = [
                change if isinstance(change, str) else _compare(change, genome, window)
                for change in find_changes(variant, genome)
            ]
            yield (
                (variant, plans),
                [q for plan in plans if not isinstance(plan, str) for q in plan.ref + plan.alt],
            )

    for (variant, plans), answers in marginals(module, variables, items(), window):
        remaining, scores = iter(answers), []
        for plan in plans:
            if isinstance(plan, str):
                scores.append(AlleleScore(None, plan))
                continue
            ref, alt = (sum(query.log_likelihood(next(remaining)) for query in side) for side in plan[1:])
            scores.append(AlleleScore(ref - alt, OK, plan.kind))
        yield variant, scores


def _compare(change: Change, genome: Reference, window: int) -> _Comparison | str:
    """A short substitution is scored where it differs; anything else by the bases on either side of it."""
    contig, start, ref, alt = change
    stop, margin = start + len(ref), window + FLANK
    before, after = genome.fetch(contig, start - margin, start), genome.fetch(contig, stop, stop + margin)
    if not (before + after).strip("N"):
        return "no_context"
    if len(ref) == len(alt) <= MOST_MASKS:
        masked = tuple(len(before) + at for at in range(len(ref)) if ref[at] != alt[at])
        sides = [[Query(before + allele + after, masked)] for allele in (ref, alt)]
        return _Comparison("snv" if len(ref) == 1 else "mnv", *sides)
    sides = [_flanks(before, allele, after) for allele in (ref, alt)]
    return _Comparison("mnv" if len(ref) == len(alt) else "indel", *sides) if sides[0] else "no_context"


def _flanks(before: str, allele: str, after: str) -> list[Query]:
    haplotype, end = before + allele + after, len(before) + len(allele)
    positions = [*range(len(before))[-FLANK:], *range(end, len(haplotype))[:FLANK]]
    return [Query(haplotype, (at,)) for at in positions if haplotype[at] != "N"]
