"""Ranking whole sequences by pseudo-log-likelihood, as for a deep mutational scan."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.batching import OnProgress
from jaxdna.tasks.marginals import Query, marginals
from jaxdna.tasks.targets import HIDDEN, Target

LONGEST_MUTANT = 100_000
COLUMNS = {"id": str, "length": int, "pseudo_log_likelihood": float, "score": float, "rank": int}


def check_mutants(records: Iterable[Target]) -> int:
    """Refuses what would stop the work halfway. Returns the number of bases."""
    bases = 0
    for name, sequence, *_ in records:
        if not sequence.strip("N"):
            raise UserError(f"The input's record {name!r} has no known base. Fill or remove it.")
        if HIDDEN in sequence:
            raise UserError(f"The sequence {name!r} has a mask. Give whole mutants, or use `fill`.")
        if len(sequence) > LONGEST_MUTANT:
            raise UserError(
                f"The sequence {name!r} has {len(sequence):,} bases, and the limit is {LONGEST_MUTANT:,}. "
                "To score changes to a genome, give them as a VCF, and the genome with --reference."
            )
        bases += len(sequence)
    return bases


def pseudo_log_likelihoods(
    module: MaskedModel, variables: PyTree, records: Iterable[Target], window: int
) -> Iterator[tuple[Target, float]]:
    """The sum over a sequence's known bases of the log-probability of each when it alone is masked."""
    items = ((record, _each_base(record.text)) for record in records)
    for record, answers in marginals(module, variables, items, window):
        yield record, math.fsum(map(Query.log_likelihood, _each_base(record.text), answers))


def rank_mutants(
    module: MaskedModel, variables: PyTree, records: Iterable[Target], window: int, on_progress: OnProgress
) -> tuple[list[tuple[Any, ...]], NDArray[np.float64]]:
    """The rows of `COLUMNS` in the input's order, and their scores. Rank 1 is the most damaging."""
    rows = []
    for (name, sequence, *_), total in pseudo_log_likelihoods(module, variables, records, window):
        # By the base, so that a deletion does not gain by having fewer terms.
        rows.append((name, len(sequence), total, -total / (len(sequence) - sequence.count("N"))))
        on_progress(len(sequence))
    scores = np.array([row[-1] for row in rows])
    ranks = 1 + np.searchsorted(np.sort(-scores), -scores)
    return [(*row, rank) for row, rank in zip(rows, ranks.tolist(), strict=True)], scores


def _each_base(sequence: str) -> Iterator[Query]:
    return (Query(sequence, (at,)) for at, base in enumerate(sequence) if base != "N")
