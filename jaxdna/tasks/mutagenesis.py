"""The effect of every substitution in a region, by likelihood or on a fine-tuned head's output."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from jaxdna.data.alleles import OK
from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.models.head import Head
from jaxdna.tasks.batching import OnProgress
from jaxdna.tasks.head_logits import head_logits
from jaxdna.tasks.marginals import BASES, Query, in_float32, marginals
from jaxdna.tasks.targets import Target

LONGEST_BY_LIKELIHOOD = 1_000_000
LONGEST_BY_HEAD = 20_000
"""Each of its substitutions runs the whole sequence, so the cost grows with the square of this."""


class MutationMap(NamedTuple):
    name: str
    start: int
    """Where `bases` begin in the contig or record, counted from 0."""
    bases: str
    scores: NDArray[np.float64]
    """(length, 4) for ACGT: what is lost by the substitution. It is 0 at the base itself, and NaN at N."""

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """As `score` writes them."""
        for position, base, scores in zip(itertools.count(self.start + 1), self.bases, self.scores):
            for alt, score in zip(BASES, scores.tolist(), strict=True):
                if alt != base:
                    known = base != "N"
                    yield (
                        self.name,
                        position,
                        base,
                        alt,
                        score if known else None,
                        OK if known else "unknown_base",
                    )


def by_likelihood(
    module: MaskedModel, variables: PyTree, targets: Iterable[Target], window: int, on_progress: OnProgress
) -> Iterator[MutationMap]:
    """The scores that these SNVs get as variants, from one pass on each strand for a position."""
    items = (
        ((target, at), [] if target.text[at] == "N" else [Query(target.text, (at,))])
        for target in targets
        for at in range(target.start, target.stop)
    )
    for (target, at), answers in marginals(module, variables, items, window):
        if at == target.start:
            found = _unscored(target)
        if answers:
            log_probabilities = answers[0][0]
            found.scores[at - target.start] = (
                log_probabilities[BASES.index(target.text[at])] - log_probabilities
            )
        on_progress(1)
        if at == target.stop - 1:
            yield found


def choose_output(head: Head, label: str | None) -> int:
    """By default the only output, or the second of two classes."""
    labels = head.config.labels
    if label in labels:
        return labels.index(label)
    if label is None and (len(labels) == 1 or (len(labels) == 2 and len(head.config.slices) == 1)):
        return len(labels) - 1
    problem = "has several outputs" if label is None else f"has no output {label!r}"
    raise UserError(f"The head {problem}. Choose one of {', '.join(map(repr, labels))} with --label.")


def widened(target: Target, length: int) -> Target:
    """With only the context that makes its text `length` bases, split evenly where there is room."""
    length = max(length, target.stop - target.start)
    first = max(0, min((target.start + target.stop - length + 1) // 2, len(target.text) - length))
    text = target.text[first : first + length]
    return Target(
        target.name, text, target.start - first, target.stop - first, target.offset + first, target.strand
    )


def by_head(
    module: MaskedModel,
    variables: PyTree,
    head: Head,
    output: int,
    targets: Iterable[Target],
    on_progress: OnProgress,
) -> Iterator[MutationMap]:
    """The head reads the whole of each target's text, as the reverse complement for the minus strand."""
    to_run, to_fill = itertools.tee(targets)
    sequences = itertools.chain.from_iterable(_original_and_mutants(module, target) for target in to_run)
    values = (
        _value(head, logits, output) for logits in head_logits(in_float32(module), variables, head, sequences)
    )
    for target in to_fill:
        original, found = next(values), _unscored(target)
        for at, base in enumerate(found.bases):
            if base != "N":
                found.scores[at] = [0 if alt == base else original - next(values) for alt in BASES]
            on_progress(1)
        yield found


def _unscored(target: Target) -> MutationMap:
    scores = np.full((target.stop - target.start, len(BASES)), np.nan)
    return MutationMap(target.name, target.offset + target.start, target.bases, scores)


def _original_and_mutants(module: MaskedModel, target: Target) -> Iterator[NDArray[np.int32]]:
    tokenizer = module.tokenizer
    complement = np.asarray(tokenizer.complement, np.int32)

    def as_read(ids: NDArray[np.int32]) -> NDArray[np.int32]:
        return complement[ids[::-1]] if target.strand == "-" else ids

    original = tokenizer.encode(target.text)
    yield as_read(original)
    for at, base in enumerate(target.bases, target.start):
        for alt, token in zip(BASES, tokenizer.base_ids, strict=False):
            if base not in (alt, "N"):
                mutant = original.copy()
                mutant[at] = token
                yield as_read(mutant)


def _value(head: Head, logits: NDArray[np.float32], output: int) -> float:
    """Log-odds, which do not saturate; a regression's value; or a per-base label's expected count."""
    if head.config.task == "per-base":
        return float(head.outputs(logits)[:, output].sum(dtype=np.float64))
    if head.config.task == "classes" and len(logits) > 1:
        return float(logits[output] - np.logaddexp.reduce(np.delete(logits, output)))
    return float(logits[output])
