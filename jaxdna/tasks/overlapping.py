"""Keeping a device busy: batches are started before their results are asked for."""

import collections
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import jax
from jaxtyping import PyTree

from jaxdna.parallel.mesh import LARGE_MODEL
from jaxdna_kernels.backends import gpu

T = TypeVar("T")

_MOST_THREADS = 8
_BASES_AT_ONCE = 2**16
"""Long windows take much memory, and fill the cores by themselves."""


def batches_at_once(model_values: int, devices: int) -> int:
    """On a CPU, one pass of a small model leaves cores idle: XLA gives a batch of small matmuls to one."""
    if gpu() or devices > 1 or model_values >= LARGE_MODEL:
        return 1
    # A cluster's job may use only some of its machine's cores.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def one_ahead(run: Callable[[T], PyTree], batches: Iterable[T]) -> Iterator[tuple[T, Any]]:
    """Each batch with its result in NumPy arrays. The next one is dispatched before the wait."""
    started = ((batch, run(batch)) for batch in batches)
    current = next(started, None)
    while current is not None:
        following = next(started, None)
        yield current[0], jax.device_get(current[1])
        current = following


def side_by_side(
    run: Callable[[T], PyTree], batches: Iterable[T], threads: int, bases: Callable[[T], int]
) -> Iterator[tuple[T, Any]]:
    """As `one_ahead`, on several threads. JAX runs each thread's calls apart from the others'."""
    waiting: collections.deque[tuple[T, Future[Any]]] = collections.deque()

    def oldest() -> tuple[T, Any]:
        batch, future = waiting.popleft()
        return batch, future.result()

    def has_room(batch: T) -> bool:
        begun = sum(bases(other) for other, _ in waiting)
        return len(waiting) < 2 * threads and begun + bases(batch) <= _BASES_AT_ONCE

    pool = _pool(threads)
    try:
        for batch in batches:
            while waiting and not has_room(batch):
                yield oldest()
            waiting.append((batch, pool.submit(lambda own: jax.device_get(run(own)), batch)))
        while waiting:
            yield oldest()
    finally:
        wait([future for _, future in waiting if not future.cancel()])


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """Kept from call to call, because starting threads takes as long as a small batch."""
    return ThreadPoolExecutor(threads)
