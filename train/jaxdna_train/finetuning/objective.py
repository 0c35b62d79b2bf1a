"""The loss of a head, and how the optimiser treats a model that is being fine-tuned."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from jaxdna.data.labels import Task
from jaxdna.data.masking import IGNORED
from jaxdna.data.tokenizer import Tokenizer
from jaxdna.models.base import MaskedModel, ParameterPath
from jaxdna.models.head import TASK_HEAD, Pool, apply_head, pool_states
from jaxdna.tasks.batching import apply
from jaxdna.tasks.masked_bases import masked_base_sums
from jaxdna_train.finetuning import lora
from jaxdna_train.objective import Batch, Objective, Totals


@dataclasses.dataclass(frozen=True)
class Tuned:
    """Stands for the model in the training step. It holds all that shapes the loss, and no label's name."""

    module: MaskedModel
    task: Task
    pool: Pool
    dropout: float
    head_rate: float
    as_pretrained: bool

    @property
    def tokenizer(self) -> Tokenizer:
        return self.module.tokenizer

    @property
    def objective(self) -> Objective:
        no_target = IGNORED if self.task in ("classes", "per-base") else math.nan
        return Objective(_totals, padding={"targets": no_target, "labels": IGNORED})

    def auxiliary_loss(self, statistics: Mapping[str, Array]) -> Array | None:
        return self.module.auxiliary_loss(statistics) if self.as_pretrained else None

    def report(self, statistics: Mapping[str, Array]) -> dict[str, Array]:
        return {}

    def after_step(self, state: PyTree, statistics: Mapping[str, Array], step: Array) -> PyTree:
        """The experts' biases stay as pre-training left them."""
        return state

    def learning_rate_scale(self, path: ParameterPath) -> float:
        if path[0] == TASK_HEAD:
            return self.head_rate
        return self.module.learning_rate_scale(path) if self.as_pretrained else 1.0

    def decays(self, path: ParameterPath) -> bool:
        # The language model's head gets no gradient without the masked-base loss, and would only shrink.
        if path[0] == "head":
            return False
        if self.as_pretrained:
            return self.module.decays(path)
        return path[-1] not in ("bias", "conv_bias", "scale")


def _totals(tuned: Any, variables: PyTree, batch: Batch, keys: Array) -> Totals:
    params, ids = lora.merged(variables["params"]), batch["ids"]
    output = apply(tuned.module, {**variables, "params": params}, ids)
    states = output.hidden.astype(jnp.float32)
    if tuned.task != "per-base":
        states = pool_states(states, ids != tuned.tokenizer.pad_id, tuned.pool)
    if tuned.dropout:
        kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - tuned.dropout, states.shape[1:]))(keys)
        states = jnp.where(kept, states / (1 - tuned.dropout), 0)
    losses, known = _losses(tuned.task, apply_head(params[TASK_HEAD], states), batch["targets"])
    loss = jnp.where(known, losses, 0).sum()
    if "labels" in batch:
        sums = masked_base_sums(output.logits, ids, batch["labels"], tuned.tokenizer)
        loss += batch["mask_weight"].max() * sums["chosen_loss"]
    return Totals({"loss": loss, "weight": known.sum(dtype=jnp.float32)}, output.statistics)


def _losses(task: Task, logits: Array, targets: Array) -> tuple[Array, Array]:
    """The loss of each target, and which targets are known."""
    if task in ("classes", "per-base"):
        return optax.softmax_cross_entropy(
            logits, jax.nn.one_hot(targets, logits.shape[-1])
        ), targets != IGNORED
    loss = optax.sigmoid_binary_cross_entropy if task == "multilabel" else optax.squared_error
    return loss(logits, jnp.nan_to_num(targets)), ~jnp.isnan(targets)
