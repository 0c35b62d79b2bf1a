"""Masked-base metrics on a stage's held-out regions, beside the simple baselines."""

import functools
import math

import jax
import numpy as np
from jaxtyping import Array, PyTree

from jaxdna.data.baselines import baseline_losses
from jaxdna.data.corpus import Corpus
from jaxdna.data.pipeline import held_out_batches
from jaxdna.models.base import MaskedModel
from jaxdna.parallel import place_batch, sum_rows
from jaxdna.tasks.masked_bases import masked_base_metrics
from jaxdna_train import hosts
from jaxdna_train.config import Stage
from jaxdna_train.layout import Layout
from jaxdna_train.objective import MASKED_BASES, Batch, forward_totals


def _sums(module: MaskedModel, variables: PyTree, batch: Batch) -> dict[str, Array]:
    return forward_totals(module, variables, batch).sums


class HeldOut:
    """The same windows and masks at every call, so that two evaluations differ by the weights alone."""

    def __init__(self, layout: Layout, stage: Stage, corpus: Corpus, bases: int) -> None:
        module, mesh, data = layout.module(stage), layout.mesh, stage.data
        windows = math.ceil(bases / data.length)
        at_once = min(mesh.size * data.rows(mesh.size), windows)
        tokenizer = module.tokenizer
        self._batches = held_out_batches(
            corpus, tokenizer, module.masking, batch_size=at_once, sequences=windows
        )
        if not any((batch["ids"] == tokenizer.mask_id).any() for batch in self._batches):
            self._batches = []
            return
        self._baselines = baseline_losses(corpus, self._batches, tokenizer) if hosts.is_lead() else {}
        self._place = functools.partial(place_batch, mesh=mesh, fillers=MASKED_BASES.fillers(module))
        shapes = layout.shapes.variables, layout.batch(at_once, data.length)
        self._sums = sum_rows.lower(_sums, mesh, module, *shapes).compile()

    def __bool__(self) -> bool:
        return bool(self._batches)

    def __call__(self, variables: PyTree) -> dict[str, float]:
        sums = [jax.device_get(self._sums(variables, self._place(batch))) for batch in self._batches]
        totals = {name: np.sum([part[name] for part in sums], dtype=np.float64) for name in sums[0]}
        return {
            **{f"held_out/{name}": value for name, value in masked_base_metrics(totals).items()},
            **{f"baseline/{name}": value for name, value in self._baselines.items()},
        }
