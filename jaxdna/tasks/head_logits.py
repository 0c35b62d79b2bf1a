"""What a model with a head says of sequences of any length."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray

from jaxdna.data.masking import IGNORED
from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.models.head import TASK_HEAD, Head, apply_head, pool_states
from jaxdna.tasks.batching import OnProgress, apply, run_windows
from jaxdna.tasks.shapes import Lengths
from jaxdna.tasks.windows import Window, places

Readable = tuple[int, Callable[[int, int], NDArray[np.int32]]]
"""A sequence's length, and what gives its ids from a start to a stop."""


class Part(NamedTuple):
    number: int
    """Of the sequence, from 0."""
    logits: NDArray[np.float32]
    """(outputs,), or from a per-base head, a row for each of the sequence's next bases."""


def require_head(head: Head | None) -> Head:
    if head is None:
        raise UserError("this model has no head to predict with; give it one with `jaxdna finetune`")
    return head


def head_logits(
    module: MaskedModel,
    variables: PyTree,
    head: Head,
    sequences: Iterable[NDArray[np.int32]],
    on_progress: OnProgress | None = None,
    context: int | None = None,
) -> Iterator[NDArray[np.float32]]:
    """An (outputs,) array for each non-empty row of ids; from a per-base head, (length, outputs)."""
    readables = ((len(ids), functools.partial(_cut, ids)) for ids in sequences)
    parts = head_parts(module, variables, head, readables, on_progress, context=context)
    for _, own in itertools.groupby(parts, operator.itemgetter(0)):
        yield np.concatenate([part.logits for part in own])


def head_parts(
    module: MaskedModel,
    variables: PyTree,
    head: Head,
    sequences: Iterable[Readable],
    on_progress: OnProgress | None = None,
    context: int | None = None,
    expected: Lengths | None = None,
) -> Iterator[Part]:
    """A sequence longer than the context goes in overlapping windows, and is pooled over all its bases."""
    config, params = head.config, jax.device_get(head.params)
    per_base = config.task == "per-base"
    results = run_windows(
        _base_logits if per_base else _means_and_maxima,
        module,
        {**variables, TASK_HEAD: params} if per_base else variables,
        _windows(module, sequences, context or module.config.context, config.strands),
        on_progress,
        expected=expected,
        values_per_base=len(config.labels) if per_base else 1,
    )
    # Each place's result on either strand.
    pairs = zip(*[results] * config.strands, strict=True)
    for number, own in itertools.groupby(pairs, key=lambda pair: pair[0][0].owner):
        if per_base:
            for pair in own:
                strands = [
                    row[window.own][::step] for (window, row), step in zip(pair, (1, -1), strict=False)
                ]
                yield Part(number, np.sum(strands, axis=0) / config.strands)
        else:
            yield Part(number, _pooled(own, config.pool) @ params["kernel"] + params["bias"])


def _cut(ids: NDArray[np.int32], start: int, stop: int) -> NDArray[np.int32]:
    return ids[start:stop]


def _windows(
    module: MaskedModel, sequences: Iterable[Readable], context: int, strands: int
) -> Iterator[Window]:
    complement = np.asarray(module.tokenizer.complement, np.int32)
    for number, (length, read) in enumerate(sequences):
        for place in places(length, context):
            ids = read(place.start, place.stop)
            yield place.window(ids, number)
            if strands == 2:
                yield place.mirrored(length).window(complement[ids[::-1]], number)


def _pooled(pairs: Iterable[tuple[tuple[Window, np.ndarray], ...]], pool: str) -> NDArray[np.float32]:
    """Each strand's features over all windows, and then their mean."""
    bases, sums, largest = 0, np.zeros(()), np.array(-np.inf)
    for pair in pairs:
        rows, count = np.array([row for _, row in pair]), pair[0][0].bases
        bases, sums, largest = bases + count, sums + count * rows[:, 0], np.maximum(largest, rows[:, 1])
    parts = {"mean": [sums / bases], "max": [largest], "both": [sums / bases, largest]}[pool]
    return (np.concatenate(parts, axis=1).sum(axis=0) / len(sums)).astype(np.float32)


# The head's layer is left to the host, so that every task on one model shares this compilation.
def _means_and_maxima(module: MaskedModel, variables: PyTree, ids: Array, labels: Array) -> Array:
    pooled = pool_states(apply(module, variables, ids).hidden, labels != IGNORED, "both")
    return pooled.reshape(len(ids), 2, -1)


def _base_logits(module: MaskedModel, variables: PyTree, ids: Array, labels: Array) -> Array:
    return apply_head(variables[TASK_HEAD], apply(module, variables, ids).hidden)
