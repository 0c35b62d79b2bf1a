"""The training state and the one jitted step that advances it."""

from collections.abc import Mapping
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, PyTree

from jaxdna.models.base import MaskedModel
from jaxdna_train.config import OptimizerConfig
from jaxdna_train.objective import loss_gradients, total_loss
from jaxdna_train.optimizer import make_optimizer


class TrainState(struct.PyTreeNode):
    variables: PyTree
    """`params`, and the collections that the model advances itself."""
    optimizer: optax.OptState
    step: Array
    """Batches taken so far, skipped ones included."""
    skipped: Array
    skipped_in_a_row: Array


class StepMetrics(NamedTuple):
    loss: Array
    gradient_norm: Array
    bases: Array
    skipped_in_a_row: Array
    """Zero when the update was applied."""
    sums: dict[str, Array]
    report: dict[str, Array]


def new_state(module: MaskedModel, variables: PyTree) -> TrainState:
    optimizer = make_optimizer(module, OptimizerConfig(), 0.0).init(variables["params"])
    return TrainState(variables, optimizer, *(jnp.zeros((), jnp.int32) for _ in range(3)))


def make_step(module: MaskedModel, config: OptimizerConfig, micro_batches: int = 1) -> jax.stages.Wrapped:
    """`step(state, batch, learning_rate) -> (state, StepMetrics)`, which reuses the old state's memory."""

    def train_step(
        state: TrainState, batch: Mapping[str, Array], learning_rate: Array
    ) -> tuple[TrainState, StepMetrics]:
        gradients, totals = loss_gradients(module, state.variables, batch, micro_batches)
        loss, gradient_norm = total_loss(module, totals), optax.tree.norm(gradients)

        collections = dict(state.variables)
        params = collections.pop("params")
        optimizer = make_optimizer(module, config, learning_rate)
        with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to its integer count.
            updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
        variables = {
            **module.after_step(collections, totals.statistics, state.step),
            "params": optax.apply_updates(params, updates),
        }
        chex.assert_trees_all_equal_shapes_and_dtypes(variables, state.variables)

        finite = jnp.isfinite(loss) & jnp.isfinite(gradient_norm)
        state = TrainState(
            variables=optax.tree.where(finite, variables, state.variables),
            optimizer=optax.tree.where(finite, optimizer_state, state.optimizer),
            step=state.step + 1,
            skipped=jnp.where(finite, state.skipped, state.skipped + 1),
            skipped_in_a_row=jnp.where(finite, 0, state.skipped_in_a_row + 1),
        )
        bases = jnp.sum(batch["ids"] != module.tokenizer.pad_id)
        report = module.report(totals.statistics)
        return state, StepMetrics(loss, gradient_norm, bases, state.skipped_in_a_row, totals.sums, report)

    return jax.jit(train_step, donate_argnums=0)
