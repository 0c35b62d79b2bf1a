"""The probabilities of A, C, G and T at the masked bases of sequences of any length."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray

from jaxdna.data.alphabet import MASK
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.batching import apply, run_windows
from jaxdna.tasks.marginals import BASES, base_log_probabilities
from jaxdna.tasks.targets import HIDDEN, Target
from jaxdna.tasks.windows import Window, places

COLUMNS = {"id": str, "pos": int, "base": str} | dict.fromkeys(BASES, float)


class Filled(NamedTuple):
    """The masked bases of one window."""

    name: str
    positions: NDArray[np.int64]
    """Counted from 0."""
    probabilities: NDArray[np.float32]

    def rows(self) -> Iterator[tuple[Any, ...]]:
        likeliest = self.probabilities.argmax(axis=1).tolist()
        for position, best, row in zip(
            self.positions.tolist(), likeliest, self.probabilities.tolist(), strict=True
        ):
            yield self.name, position + 1, BASES[best], *row


def hide_marked(target: Target) -> Target:
    """Files cannot hold `<mask>`, so in a sequence that has none, each N is one."""
    return target if HIDDEN in target.text else target._replace(text=target.text.replace("N", HIDDEN))


def hide_region(target: Target, context: int) -> Target:
    """Masks the whole region, and keeps as much on each side as fills one window."""
    name, text, start, stop, offset, _ = target
    margin = max((context - (stop - start)) // 2, context // 8)
    before, after = text[:start][-margin:], text[stop:][:margin]
    hidden = before + HIDDEN * (stop - start) + after
    return Target(name, hidden, len(before), len(hidden) - len(after), offset + start - len(before))


def fill(
    module: MaskedModel, variables: PyTree, targets: Iterable[Target], both_strands: bool
) -> Iterator[Filled]:
    """All of a window's masks are predicted in one pass, each without knowing the others."""
    windows = _windows(module, targets, both_strands)
    results = run_windows(_forward, module, variables, windows, values_per_base=len(BASES))
    for window, row in results:
        name, offset, masked = window.owner
        probabilities = row[masked]
        if both_strands:
            probabilities = (probabilities + next(results)[1][len(window.ids) - 1 - masked, ::-1]) / 2
        yield Filled(name, offset + masked, probabilities)


def _windows(module: MaskedModel, targets: Iterable[Target], both_strands: bool) -> Iterator[Window]:
    tokenizer = module.tokenizer
    complement = np.asarray(tokenizer.complement, np.int32)
    for name, text, _, _, offset, _ in targets:
        for start, first, last, stop in places(len(text), module.config.context):
            if text.find(HIDDEN, first, last) < 0:
                continue
            ids = tokenizer.encode(text[start:stop].replace(HIDDEN, MASK))
            masked = first - start + np.flatnonzero(ids[first - start : last - start] == tokenizer.mask_id)
            yield Window(ids, ids, 0, (name, offset + start, masked))
            if both_strands:
                yield Window(complement[ids[::-1]], ids, 0)


def _forward(module: MaskedModel, variables: PyTree, ids: Array, labels: Array) -> Array:
    return jnp.exp(base_log_probabilities(apply(module, variables, ids).logits, module.tokenizer))
