"""Masked-base metrics on a stage's held-out regions, beside the simple baselines."""

import math

import jax
import numpy as np
from jaxtyping import PyTree

from jaxdna.data.baselines import baseline_losses
from jaxdna.data.corpus import Corpus
from jaxdna.data.pipeline import held_out_batches
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.masked_bases import masked_base_metrics
from jaxdna_train.config import BatchedDataConfig
from jaxdna_train.objective import forward_totals


class HeldOut:
    """The same windows and masks at every call, so that two evaluations differ by the weights alone."""

    def __init__(
        self, module: MaskedModel, shapes: PyTree, corpus: Corpus, data: BatchedDataConfig, bases: int
    ) -> None:
        windows = math.ceil(bases / data.length)
        tokenizer = module.tokenizer
        self._batches = held_out_batches(
            corpus, tokenizer, module.masking, batch_size=min(data.rows, windows), sequences=windows
        )
        if not any((batch["ids"] == tokenizer.mask_id).any() for batch in self._batches):
            self._batches = []
        self._baselines = baseline_losses(corpus, self._batches, tokenizer) if self._batches else {}
        if self._batches:
            sums = jax.jit(lambda variables, batch: forward_totals(module, variables, batch).sums)
            self._sums = sums.lower(shapes, self._batches[0]).compile()

    def __bool__(self) -> bool:
        return bool(self._batches)

    def __call__(self, variables: PyTree) -> dict[str, float]:
        sums = [jax.device_get(self._sums(variables, batch)) for batch in self._batches]
        totals = {name: np.sum([part[name] for part in sums], dtype=np.float64) for name in sums[0]}
        return {
            **{f"held_out/{name}": value for name, value in masked_base_metrics(totals).items()},
            **{f"baseline/{name}": value for name, value in self._baselines.items()},
        }
