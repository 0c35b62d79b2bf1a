"""Running the gene finder's network along contigs."""

import itertools
from collections.abc import Iterator, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray

from jaxdna.models.base import MaskedModel
from jaxdna.models.head import TASK_HEAD, Head, apply_head
from jaxdna.tasks.batching import OnProgress, apply, run_windows
from jaxdna.tasks.genes.frames import Molecule
from jaxdna.tasks.genes.network import by_strand, codon_scores, hide_tga
from jaxdna.tasks.shapes import window_lengths
from jaxdna.tasks.windows import Window, places

_MARGIN_SHARE = 24
"""Each base is seen with this part of the context on both sides."""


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

    expected = window_lengths([len(x.bases) + 2 * margin * x.is_circular for x in molecules], context)
    with_head = {**variables, TASK_HEAD: head.params}
    results = run_windows(
        _scores, module, with_head, windows(), on_progress, expected=expected, values_per_base=6
    )
    for _, parts in itertools.groupby(results, key=lambda result: result[0].owner[0]):
        owners, pieces = zip(*((window.owner[1], row[..., window.own]) for window, row in parts), strict=True)
        molecule, scores = owners[0], np.concatenate(pieces, axis=-1)
        scores = scores[..., margin * molecule.is_circular :][..., : len(molecule.bases)]
        scores[1] = scores[1, :, ::-1]
        yield molecule, scores


def _scores(module: MaskedModel, variables: PyTree, ids: Array, labels: Array) -> Array:
    """Both strands in the order of `ids`."""
    scores = codon_scores(by_strand(apply_head(variables[TASK_HEAD], apply(module, variables, ids).hidden)))
    return jnp.stack([scores[:, 0], scores[:, 1, :, ::-1]], axis=1).astype(jnp.float16)
