"""Scoring all of an input's variants into a table or a VCF, and accounting for each of them."""

import array
import collections
import logging
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxdna.data.alleles import OK, REASONS
from jaxdna.data.variant_labels import CLINVAR_KEY, Labels
from jaxdna.data.vcf import Variant, write_vcf
from jaxdna.tasks.batching import OnProgress
from jaxdna.tasks.result_tables import new_file
from jaxdna.tasks.scoring.variants import AlleleScore

logger = logging.getLogger(__name__)

COLUMNS = {"chrom": str, "pos": int, "ref": str, "alt": str, "score": float, "status": str}

_SCORE, _STATUS = "JAXDNA_SCORE", "JAXDNA_STATUS"
_DEFINITIONS = {
    _SCORE: 'Number=A,Type=Float,Description="Zero-shot score in nats; higher is more damaging. '
    'Not for clinical use",Source="jaxdna",Version="1"',
    _STATUS: 'Number=A,Type=String,Description="ok, or why there is no score",Source="jaxdna",Version="1"',
}

Scored = Iterator[tuple[Variant, list[AlleleScore]]]


class Tally:
    """Counts the results that pass through it, and keeps those that have a label."""

    def __init__(self, labels: Labels | None) -> None:
        self._labels = labels
        self._records = 0
        self._statuses: collections.Counter[str] = collections.Counter()
        self._truth, self._scores = array.array("d"), array.array("d")
        self._kinds: list[str] = []

    def count(self, scored: Scored, on_progress: OnProgress) -> Scored:
        for variant, results in scored:
            self._records += 1
            for allele, result in enumerate(results):
                self._statuses[result.status] += 1
                if self._labels and result.score is not None:
                    label = self._labels.of(variant, allele)
                    if not math.isnan(label):
                        self._truth.append(label)
                        self._scores.append(result.score)
                        self._kinds.append(result.kind)
            on_progress(1)
            yield variant, results

    def summary(self) -> dict[str, Any]:
        statuses = dict(self._statuses.most_common())
        for status in sorted(statuses.keys() - {OK, "unknown_contig", "outside_contig", "ref_mismatch"}):
            logger.info("%s marked %s: %s.", f"{statuses[status]:,}", status, REASONS[status])
        counts = {"records": self._records, "alleles": self._statuses.total(), "scored": self._statuses[OK]}
        result: dict[str, Any] = counts | {"status": statuses}
        if self._labels and self._labels.listed > len(self._truth):
            logger.warning(
                "%s: %s of the %s labels match no scored allele. They must be spelled as in the input.",
                *(
                    self._labels.source,
                    f"{self._labels.listed - len(self._truth):,}",
                    f"{self._labels.listed:,}",
                ),
            )
        if self._labels and self._truth:
            from jaxdna.tasks.scoring.agreement import agreement

            result |= {"labels": self._labels.source} | agreement(self._truth, self._scores, self._kinds)
        elif self._labels and not self._labels.listed and self._labels.source != CLINVAR_KEY:
            logger.warning("No scored allele has a class or a number under %r.", self._labels.source)
        return result


def rows(scored: Scored) -> Iterator[tuple[Any, ...]]:
    """One for each alternative allele, spelled as in the input."""
    for variant, results in scored:
        for alt, result in zip(variant.alts, results, strict=True):
            yield variant.chrom, variant.pos, variant.ref, alt, result.score, result.status


def write_scored_vcf(out: Path, header: list[str], contigs: Iterable[str], scored: Scored) -> None:
    """The input's records and header, with two more INFO entries. An input with no header gets one."""
    header = header or [f"##contig=<ID={name}>" for name in contigs]
    records = ((variant, _entries(variant, results)) for variant, results in scored)
    with new_file(out) as partial:
        write_vcf(partial, header, _DEFINITIONS, records, compress=out.suffix.lower() != ".vcf")


def _entries(variant: Variant, results: list[AlleleScore]) -> dict[str, str]:
    if variant.alts == (".",):
        return {}
    scores = ("." if result.score is None else f"{result.score:.7g}" for result in results)
    return {_SCORE: ",".join(scores), _STATUS: ",".join(result.status for result in results)}
