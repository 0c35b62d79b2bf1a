"""Running the gene finder's network along contigs."""

import collections
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray

from jaxdna.models.base import MaskedModel
from jaxdna.models.head import Head, apply_head
from jaxdna.tasks.batching import OnProgress, apply, run_windows
from jaxdna.tasks.genes.frames import Molecule
from jaxdna.tasks.genes.network import by_strand, codon_scores, hide_tga
from jaxdna.tasks.shapes import window_lengths
from jaxdna.tasks.windows import Window, places
from jaxdna_kernels.backends import gpu

Result = tuple[Window, NDArray[np.float16]]

_MARGIN_SHARE = 24
"""Each base is seen with this part of the context on both sides."""
_WINDOWS_PER_TASK = 16
_MOST_THREADS = 8


def scan(
    module: MaskedModel,
    variables: PyTree,
    head: Head,
    molecules: Sequence[Molecule],
    table: int,
    on_progress: OnProgress | None = None,
) -> Iterator[tuple[Molecule, NDArray[np.float16]]]:
    """Each molecule with its `codon_scores`: (strand, score, base), each strand from its own 5' end."""
    context = module.config.context
    margin = context // _MARGIN_SHARE

    def windows() -> Iterator[Window]:
        for number, molecule in enumerate(molecules):
            bases = np.pad(molecule.bases, margin * molecule.is_circular, "wrap")
            ids = (hide_tga(bases) if table == 4 else bases).astype(np.int32)
            for place in places(len(ids), context, margin=margin):
                yield place.window(ids[place.start : place.stop], (number, molecule))

    forward = functools.partial(_scores, head=jax.device_get(head.params))
    lengths = [len(x.bases) + 2 * margin * x.is_circular for x in molecules]
    run = functools.partial(
        run_windows, forward, module, variables, expected=window_lengths(lengths, context), values_per_base=6
    )
    results = run(windows(), on_progress) if gpu() else _side_by_side(run, windows(), on_progress)
    for _, parts in itertools.groupby(results, key=lambda result: result[0].owner[0]):
        owners, pieces = zip(*((window.owner[1], row[..., window.own]) for window, row in parts), strict=True)
        molecule, scores = owners[0], np.concatenate(pieces, axis=-1)
        scores = scores[..., margin * molecule.is_circular :][..., : len(molecule.bases)]
        scores[1] = scores[1, :, ::-1]
        yield molecule, scores


def _side_by_side(
    run: Callable[[list[Window]], Iterable[Result]], windows: Iterator[Window], on_progress: OnProgress | None
) -> Iterator[Result]:
    """`run` on several threads, in order. One pass of so narrow a model leaves cores idle."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    waiting: collections.deque[Future[list[Result]]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        while (task := list(itertools.islice(windows, _WINDOWS_PER_TASK))) or waiting:
            if task:
                waiting.append(pool.submit(list, run(task)))
            if not task or len(waiting) > threads:
                results = waiting.popleft().result()
                if on_progress:
                    on_progress(sum(window.bases for window, _ in results))
                yield from results


@functools.partial(jax.jit, static_argnums=0)
def _scores(module: MaskedModel, variables: PyTree, ids: Array, labels: Array, head: PyTree) -> Array:
    """Both strands in the order of `ids`."""
    scores = codon_scores(by_strand(apply_head(head, apply(module, variables, ids).hidden)))
    return jnp.stack([scores[:, 0], scores[:, 1, :, ::-1]], axis=1).astype(jnp.float16)
