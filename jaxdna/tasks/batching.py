"""Running a stream of windows through a model, in few shapes and bounded memory."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Array, PyTree

from jaxdna.data.masking import IGNORED
from jaxdna.models.base import MaskedModel, ModelOutput
from jaxdna.parallel import local_mesh, map_rows, place
from jaxdna.tasks.overlapping import batches_at_once, one_ahead, side_by_side
from jaxdna.tasks.shapes import SHORTEST, Lengths, Shape, Shapes
from jaxdna.tasks.windows import Window
from jaxdna_kernels.backends import gpu

Forward = Callable[..., PyTree]
"""`(module, variables, ids, labels)`, which also takes `extras` if the windows have them.

It gives an array, or a pytree of arrays, with a row for each window. It is compiled here, so the
arguments of a `partial` must be hashable.
"""

OnProgress = Callable[[int], None]
"""Receives the number of bases that each batch has dealt with."""

_BASES_SORTED_AT_ONCE = 2**20
_VALUES_WAITING = 2**24
_FLOPS_BESIDES_MATMULS = 5e5
"""For a base. Norms, scans and memory traffic take most of a small model's time."""


class _Budget(NamedTuple):
    bases_per_batch: int
    """On each device."""
    flops_per_compilation: float
    """Roughly what the device could have computed while a new shape compiles."""


# A CPU's batch should stay in its cache, yet outweigh the cost of a call.
_CPU, _CPU_TINY_MODEL = _Budget(2048, 3e11), _Budget(4096, 3e11)
_TINY_MODEL = 500_000
_GPU = _Budget(65536, 1e15)


class _Batch(NamedTuple):
    shape: Shape
    members: list[tuple[int, Window]]
    """Each window with its number in the stream."""


def apply(module: MaskedModel, variables: PyTree, ids: Array, keep_layers: bool = False) -> ModelOutput:
    return cast(ModelOutput, module.apply(variables, ids, keep_layers=keep_layers))


def run_windows(
    forward: Forward,
    module: MaskedModel,
    variables: PyTree,
    windows: Iterable[Window],
    on_progress: OnProgress | None = None,
    *,
    expected: Lengths | None = None,
    values_per_base: int = 1,
    bases_per_batch: int | None = None,
) -> Iterator[tuple[Window, Any]]:
    """Each window with its row of `forward`'s result as NumPy arrays, in the order given.

    A batch's rows are shared among this host's devices, each with its own copy of the weights.
    `expected` counts the windows of each length, if that is known, so that the right shapes are chosen
    from the start. `values_per_base` is the width of a per-base result, of which fewer can wait for
    their turn. `bases_per_batch` replaces the device's usual batch.
    """
    mesh = local_mesh()
    devices = mesh.size
    model_values = sum(leaf.size for leaf in jax.tree.leaves(variables))
    budget = _GPU if gpu() else _CPU if model_values >= _TINY_MODEL else _CPU_TINY_MODEL
    bases_per_batch = bases_per_batch or budget.bases_per_batch
    threads = batches_at_once(model_values, devices)
    bases_per_compilation = (
        devices * budget.flops_per_compilation / (2 * model_values + _FLOPS_BESIDES_MATMULS)
    )
    shapes = Shapes(module.config.context, bases_per_batch, bases_per_compilation, devices, threads)
    pool_bases = devices * max(
        min(_BASES_SORTED_AT_ONCE, _VALUES_WAITING // values_per_base), bases_per_batch
    )
    placed = jax.tree.map(_on_device, variables) if devices == 1 else place(variables, mesh)

    def run(batch: _Batch) -> PyTree:
        return map_rows(forward, mesh, module, placed, *_arrays(batch, module.tokenizer.pad_id))

    batches = _batches(windows, pool_bases, shapes, expected)
    if threads == 1:
        results = one_ahead(run, batches)
    else:
        results = side_by_side(run, batches, threads, lambda batch: math.prod(batch.shape))
    finished: dict[int, tuple[Window, Any]] = {}
    turn = 0
    for batch, result in results:
        leaves, structure = jax.tree.flatten(result)
        for (number, window), *rows in zip(batch.members, *leaves, strict=False):
            finished[number] = window, jax.tree.unflatten(structure, rows)
        if on_progress:
            on_progress(sum(window.bases for _, window in batch.members))
        while turn in finished:
            yield finished.pop(turn)
            turn += 1


def _on_device(leaf: Any) -> Array:
    return leaf if isinstance(leaf, jax.Array) else jax.device_put(leaf)


def _batches(
    windows: Iterable[Window], pool_bases: int, shapes: Shapes, expected: Lengths | None
) -> Iterator[_Batch]:
    """Each pool's longest windows go first, so that a batch's spare rows take shorter ones."""
    seen: collections.Counter[int] = collections.Counter()
    if expected:
        shapes.plan(expected, complete=True)
    for number, (pool, is_last) in enumerate(_pools(windows, pool_bases)):
        lengths = [len(window.ids) for _, window in pool]
        if not expected or max(lengths) > max(expected):
            seen.update(lengths)
            shapes.plan(seen, complete=is_last and number == 0)
        # Windows of one shape keep their order, so that their results need not wait.
        shape_of = {length: shapes.holding(length) for length in set(lengths)}
        waiting = collections.deque(sorted(pool, key=lambda member: -shape_of[len(member[1].ids)].length))
        pool.clear()
        while waiting:
            shape = shape_of[len(waiting[0][1].ids)]
            yield _Batch(shape, [waiting.popleft() for _ in range(min(shape.rows, len(waiting)))])


def _pools(windows: Iterable[Window], size: int) -> Iterator[tuple[list[tuple[int, Window]], bool]]:
    """Numbered windows of about `size` bases in all, and whether they are known to be the last."""
    pool, bases = [], 0
    for number, window in enumerate(windows):
        pool.append((number, window))
        bases += max(len(window.ids), SHORTEST)
        if bases >= size:
            yield pool, False
            pool, bases = [], 0
    if pool:
        yield pool, True


def _arrays(batch: _Batch, pad_id: int) -> tuple[PyTree, ...]:
    ids, labels = np.full(batch.shape, pad_id, np.int32), np.full(batch.shape, IGNORED, np.int32)
    for row, (_, window) in enumerate(batch.members):
        ids[row, : len(window.ids)] = window.ids
        labels[row, : len(window.ids)] = window.labels
    extras = [window.extras for _, window in batch.members]
    if extras[0] is None:
        return ids, labels
    spare = [extras[0]] * (batch.shape.rows - len(extras))
    return ids, labels, jax.tree.map(lambda *rows: np.stack(rows), *extras, *spare)
