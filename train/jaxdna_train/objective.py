"""The masked-base loss and its gradients, pooled over a whole optimiser step."""

import math
from collections.abc import Mapping
from typing import NamedTuple, cast

import chex
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from jaxdna.data.masking import IGNORED
from jaxdna.models.base import MaskedModel, ModelOutput
from jaxdna.tasks.masked_bases import masked_base_sums


class Totals(NamedTuple):
    """Sums over tokens, which add up over micro-batches."""

    sums: dict[str, Array]
    """From `masked_base_sums`."""
    statistics: dict[str, Array]
    """The model's own."""


def forward_totals(module: MaskedModel, variables: PyTree, batch: Mapping[str, Array]) -> Totals:
    chex.assert_equal_shape([batch["ids"], batch["labels"]])
    output = cast(ModelOutput, module.apply(variables, batch["ids"]))
    sums = masked_base_sums(output.logits, batch["ids"], batch["labels"], module.tokenizer)
    return Totals(sums, output.statistics)


def total_loss(module: MaskedModel, totals: Totals) -> Array:
    """Mean cross-entropy over the chosen positions, plus the model's auxiliary term."""
    loss = totals.sums["chosen_loss"] / jnp.maximum(totals.sums["chosen"], 1)
    auxiliary = module.auxiliary_loss(totals.statistics)
    return loss if auxiliary is None else loss + auxiliary


def loss_gradients(
    module: MaskedModel, variables: PyTree, batch: Mapping[str, Array], micro_batches: int = 1
) -> tuple[PyTree, Totals]:
    """The gradients of the whole batch's `total_loss`, however many micro-batches it is cut into."""
    params = variables["params"]

    def totals_of(params: PyTree, rows: Mapping[str, Array]) -> Totals:
        return forward_totals(module, {**variables, "params": params}, rows)

    if micro_batches == 1:

        def whole_loss(params: PyTree) -> tuple[Array, Totals]:
            totals = totals_of(params, batch)
            return total_loss(module, totals), totals

        return jax.grad(whole_loss, has_aux=True)(params)

    # Both passes below then share one trace of the model.
    totals_of = jax.jit(totals_of)
    parts = _split(batch, micro_batches, module.tokenizer.pad_id)
    chosen = jnp.maximum(jnp.sum(batch["labels"] != IGNORED, dtype=jnp.float32), 1)
    # The auxiliary loss is not a sum over micro-batches, but its tangent at the step's totals is.
    # Only the layers that feed it survive in this pass, and none does when there is no such loss.
    statistics = _add_up(jax.lax.map(lambda rows: totals_of(params, rows).statistics, parts))
    slopes = (
        None if module.auxiliary_loss(statistics) is None else jax.grad(module.auxiliary_loss)(statistics)
    )

    def share_of_loss(params: PyTree, rows: Mapping[str, Array]) -> tuple[Array, Totals]:
        totals = totals_of(params, rows)
        loss = totals.sums["chosen_loss"] / chosen
        if slopes is not None:
            loss += optax.tree.sum(optax.tree.mul(slopes, totals.statistics))
        return loss, totals

    def accumulate(so_far: PyTree, rows: Mapping[str, Array]) -> tuple[PyTree, Totals]:
        gradients, totals = jax.grad(share_of_loss, has_aux=True)(params, rows)
        return optax.tree.add(so_far, gradients), totals

    gradients, totals = jax.lax.scan(accumulate, optax.tree.zeros_like(params), parts)
    return gradients, _add_up(totals)


def _split(batch: Mapping[str, Array], count: int, pad_id: int) -> dict[str, Array]:
    """Stacks `count` micro-batches. Rows of padding, which count for nothing, fill the last."""
    size, length = batch["ids"].shape
    rows = math.ceil(size / count)
    missing = ((0, rows * count - size), (0, 0))
    return {
        name: jnp.pad(batch[name], missing, constant_values=filler).reshape(count, rows, length)
        for name, filler in (("ids", pad_id), ("labels", IGNORED))
    }


def _add_up(stacked: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.sum(axis=0), stacked)
