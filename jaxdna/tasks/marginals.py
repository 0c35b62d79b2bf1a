"""The probabilities of masked bases, averaged over both strands. Every zero-shot score is a sum of these."""

import collections
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from numpy.typing import NDArray

from jaxdna.data.alphabet import MASK
from jaxdna.data.tokenizer import Tokenizer
from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.batching import apply, run_windows
from jaxdna.tasks.logits import LONGEST_PASS
from jaxdna.tasks.windows import Window

BASES = "ACGT"
USUAL_WINDOW = 512
SHORTEST_WINDOW = 16
MOST_MASKS = 8
"""The masks of one query lie within this many bases."""

_BASES_REMEMBERED = 2**25
_MOST_WAITING = 2**16

T = TypeVar("T")
LogProbabilities = NDArray[np.float64]
"""A row for each mask, and a column for each of ACGT."""


class Query(NamedTuple):
    """Positions of a sequence, in rising order, that are masked together."""

    sequence: str
    masked: tuple[int, ...]

    def log_likelihood(self, answer: LogProbabilities) -> float:
        """That of the bases under the masks."""
        return sum(answer.item(row, BASES.index(self.sequence[at])) for row, at in enumerate(self.masked))


def choose_window(module: MaskedModel, window: int | None, usual: int = USUAL_WINDOW) -> int:
    if window is None:
        return min(usual, module.config.context)
    longest = max(LONGEST_PASS, module.config.context)
    if not (isinstance(window, int | np.integer) and SHORTEST_WINDOW <= window <= longest):
        raise UserError(f"The window must be {SHORTEST_WINDOW} to {longest:,} bases, not {window!r}.")
    return int(window)


def in_float32(module: MaskedModel) -> MaskedModel:
    """Unless a type was asked for by name: bfloat16's rounding is as large as many differences of scores."""
    if module.execution.dtype != "auto":
        return module
    return module.clone(execution=module.execution.model_copy(update={"dtype": "float32"}))


def base_log_probabilities(
    logits: Float[Array, "... vocabulary"], tokenizer: Tokenizer
) -> Float[Array, "... 4"]:
    """The softmax covers A, C, G and T alone."""
    bases = jnp.stack([logits[..., token] for token in tokenizer.base_ids[:4]], axis=-1)
    return jax.nn.log_softmax(bases.astype(jnp.float32))


def marginals(
    module: MaskedModel, variables: PyTree, items: Iterable[tuple[T, Iterable[Query]]], window: int
) -> Iterator[tuple[T, list[LogProbabilities]]]:
    """Each item with the answers to its queries, in order: the mean of the two strands' log-probabilities.

    A window is centred on its masks, and slides inwards at the sequence's ends. Queries that give the
    model the same input, such as the alleles of one site, share their passes.
    """
    module = in_float32(module)
    queue = _Queue(iter(items), module.tokenizer, window)
    finished = 0
    while not queue.exhausted:
        for done, row in run_windows(_forward, module, variables, queue.windows()):
            answer, is_reverse = done.owner
            answer += (row[: len(answer), ::-1] if is_reverse else row[: len(answer)]) / 2
            finished += 1
            yield from queue.answered(finished)
        yield from queue.answered(finished)


class _Queue(Generic[T]):
    """Turns items into windows, and holds each item until its last window has run."""

    def __init__(self, items: Iterator[tuple[T, Iterable[Query]]], tokenizer: Tokenizer, window: int) -> None:
        self._items, self._tokenizer, self._window = items, tokenizer, window
        self._complement = np.asarray(tokenizer.complement, np.int32)
        self._recent: collections.OrderedDict[str, LogProbabilities] = collections.OrderedDict()
        self._waiting: collections.deque[tuple[int, T, list[LogProbabilities]]] = collections.deque()
        self._started = 0
        self.exhausted = False

    def windows(self) -> Iterator[Window]:
        """Ends early when many items wait for few windows, so that memory stays flat."""
        for item, queries in self._items:
            answers = []
            for query in queries:
                text, masked = _masked_window(query, self._window)
                answer = self._recent.pop(text, None)
                if answer is None:
                    answer = np.zeros((len(masked), len(BASES)))
                    yield from self._both_strands(text, masked, answer)
                self._recent[text] = answer
                if len(self._recent) * max(self._window, USUAL_WINDOW) > _BASES_REMEMBERED:
                    self._recent.popitem(last=False)
                answers.append(answer)
            self._waiting.append((self._started, item, answers))
            if len(self._waiting) >= _MOST_WAITING:
                return
        self.exhausted = True

    def answered(self, finished: int) -> Iterator[tuple[T, list[LogProbabilities]]]:
        while self._waiting and self._waiting[0][0] <= finished:
            yield self._waiting.popleft()[1:]

    def _both_strands(self, text: str, masked: list[int], answer: LogProbabilities) -> Iterator[Window]:
        ids = self._tokenizer.encode(text)
        positions = np.array(masked + masked[:1] * (MOST_MASKS - len(masked)), np.int32)
        reverse = self._complement[ids[::-1]]
        self._started += 2
        yield Window(ids, ids, 0, (answer, False), positions)
        yield Window(reverse, reverse, 0, (answer, True), len(ids) - 1 - positions)


def _masked_window(query: Query, window: int) -> tuple[str, list[int]]:
    centre = (query.masked[0] + query.masked[-1] + 1) // 2
    start = max(0, min(centre - window // 2, len(query.sequence) - window))
    text, masked = query.sequence[start : start + window], [at - start for at in query.masked]
    for at in reversed(masked):
        text = text[:at] + MASK + text[at + 1 :]
    return text, masked


def _forward(module: MaskedModel, variables: PyTree, ids: Array, labels: Array, positions: Array) -> Array:
    logits = jnp.take_along_axis(apply(module, variables, ids).logits, positions[..., None], axis=1)
    return base_log_probabilities(logits, module.tokenizer)
