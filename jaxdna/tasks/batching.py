"""Running a stream of windows through a model, in few shapes and bounded memory."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Array, PyTree

from jaxdna.data.masking import IGNORED
from jaxdna.models.base import MaskedModel, ModelOutput
from jaxdna.tasks.windows import Window
from jaxdna_kernels.backends import gpu

Forward = Callable[[MaskedModel, PyTree, Array, Array], Array]
"""A jitted `(module, variables, ids, labels)`, which gives a row of results for each window."""

OnProgress = Callable[[int], None]
"""Receives the number of bases that each batch has dealt with."""

_SHORTEST_BUCKET = 64
_BASES_SORTED_AT_ONCE = 2**20


class _Budget(NamedTuple):
    bases_per_batch: int
    flops_per_compilation: float
    """Roughly what the device could have computed while a new shape compiles."""


_CPU = _Budget(4096, 3e11)
_GPU = _Budget(65536, 1e15)


class Shape(NamedTuple):
    rows: int
    length: int


def apply(module: MaskedModel, variables: PyTree, ids: Array, keep_layers: bool = False) -> ModelOutput:
    return cast(ModelOutput, module.apply(variables, ids, keep_layers=keep_layers))


def bucket(length: int, context: int) -> int:
    """The next of 64, 96, 128, 192, 256, ..., with the context as one more stop."""
    power = _next_power_of_two(max(length, _SHORTEST_BUCKET))
    padded = power * 3 // 4 if _SHORTEST_BUCKET < length <= power * 3 // 4 else power
    return min(padded, context) if length <= context else padded


class ShapeChooser:
    """Pads to a shape that is already compiled, until that has wasted as much as a new one costs."""

    def __init__(self, bases_per_batch: int, bases_per_compilation: float) -> None:
        self.bases_per_batch = bases_per_batch
        self.bases_per_compilation = bases_per_compilation
        self.compiled: list[Shape] = []
        self.wasted: dict[Shape, float] = collections.defaultdict(float)

    def choose(self, length: int, as_long: int, waiting: int) -> Shape:
        """The next batch's shape, when `as_long` of the `waiting` windows need `length` and none more."""

        def bases_per_window(shape: Shape) -> float:
            return shape.rows * shape.length / min(shape.rows, waiting)

        snug = Shape(min(max(1, self.bases_per_batch // length), _next_power_of_two(waiting)), length)
        if snug in self.compiled:
            return snug
        if roomy := [shape for shape in self.compiled if shape.length >= length]:
            nearest = min(roomy, key=bases_per_window)
            waste = bases_per_window(nearest) - bases_per_window(snug)
            if self.wasted[snug] + as_long * waste < self.bases_per_compilation:
                self.wasted[snug] += min(nearest.rows, as_long) * waste
                return nearest
        self.compiled.append(snug)
        return snug


def run_windows(
    forward: Forward,
    module: MaskedModel,
    variables: PyTree,
    windows: Iterable[Window],
    on_progress: OnProgress | None = None,
) -> Iterator[tuple[Window, np.ndarray]]:
    """Each window with its row of `forward`'s result, in the order given."""
    budget = _GPU if gpu() else _CPU
    flops_per_base = 2 * sum(leaf.size for leaf in jax.tree.leaves(variables))
    chooser = ShapeChooser(budget.bases_per_batch, budget.flops_per_compilation / flops_per_base)
    variables = jax.device_put(variables)

    def start(batch: list[Window], shape: Shape) -> Array:
        ids = np.full(shape, module.tokenizer.pad_id, np.int32)
        labels = np.full(shape, IGNORED, np.int32)
        for row, window in enumerate(batch):
            ids[row, : len(window.ids)] = window.ids
            labels[row, : len(window.ids)] = window.labels
        return forward(module, variables, ids, labels)  # type: ignore[arg-type]

    for pool in _pools(windows):
        batches = _batches([bucket(len(window.ids), module.config.context) for window in pool], chooser)
        started = ((members, start([pool[i] for i in members], shape)) for members, shape in batches)
        rows: dict[int, np.ndarray] = {}
        for members, result in _one_ahead(started):
            rows.update(zip(members, np.asarray(result), strict=False))
            if on_progress:
                on_progress(sum(pool[i].bases for i in members))
        yield from ((window, rows.pop(i)) for i, window in enumerate(pool))


def _pools(windows: Iterable[Window]) -> Iterator[list[Window]]:
    pool, bases = [], 0
    for window in windows:
        pool.append(window)
        bases += max(len(window.ids), _SHORTEST_BUCKET)
        if bases >= _BASES_SORTED_AT_ONCE:
            yield pool
            pool, bases = [], 0
    yield pool


def _batches(lengths: list[int], chooser: ShapeChooser) -> Iterator[tuple[list[int], Shape]]:
    """Longest first, so that a batch's spare rows take shorter windows."""
    waiting = collections.deque(sorted(range(len(lengths)), key=lambda i: -lengths[i]))
    counts = collections.Counter(lengths)
    while waiting:
        longest = lengths[waiting[0]]
        shape = chooser.choose(longest, counts[longest], len(waiting))
        members = [waiting.popleft() for _ in range(min(shape.rows, len(waiting)))]
        counts.subtract(lengths[i] for i in members)
        yield members, shape


def _one_ahead(started: Iterator[tuple[list[int], Array]]) -> Iterator[tuple[list[int], Array]]:
    """Starts the next batch before the caller waits for this one, which keeps the device busy."""
    current = next(started, None)
    while current is not None:
        following = next(started, None)
        yield current
        current = following


def _next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
