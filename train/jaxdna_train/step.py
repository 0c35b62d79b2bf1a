"""The training state and the one jitted step that advances it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, PyTree

from jaxdna.compiling import Program
from jaxdna.models.base import MaskedModel
from jaxdna.parallel import create_sharded, place, shardings
from jaxdna_train.config import OptimizerConfig
from jaxdna_train.objective import (
    MASKED_BASES,
    Batch,
    Frozen,
    Objective,
    loss_gradients,
    total_loss,
    trainable,
    with_trained,
)
from jaxdna_train.optimizer import make_optimizer

Optimizer = Callable[[ArrayLike], optax.GradientTransformation]
"""From a learning rate to an optimiser, which takes the place of AdamW."""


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


def new_state(
    module: MaskedModel,
    variables: PyTree,
    *,
    frozen: Frozen | None = None,
    mesh: Mesh | None = None,
    optimizer: Optimizer | None = None,
) -> TrainState:
    """With a `mesh`, the variables move onto it and the optimiser's state is created in shards."""

    optimizer_at = optimizer or functools.partial(make_optimizer, module, OptimizerConfig())

    def without_variables(params: PyTree) -> TrainState:
        optimizer_state = optimizer_at(0.0).init(trainable(params, frozen))
        return TrainState(None, optimizer_state, *(jnp.zeros((), jnp.int32) for _ in range(3)))

    if mesh is None:
        return without_variables(variables["params"]).replace(variables=variables)
    variables = place(variables, mesh)
    return create_sharded(without_variables, mesh, variables["params"]).replace(variables=variables)


# Runs in one process that differ only in their seed or data then share the compiled step.
@functools.lru_cache(maxsize=4)
def make_step(
    module: MaskedModel,
    config: OptimizerConfig,
    micro_batches: int = 1,
    *,
    objective: Objective = MASKED_BASES,
    frozen: Frozen | None = None,
    mesh: Mesh | None = None,
    optimizer: Optimizer | None = None,
) -> Program:
    """`step(state, batch, learning_rate, key=None) -> (state, StepMetrics)`, in the old state's memory.

    Each device cuts its rows into `micro_batches`. A row's random key follows from `key`, the step
    and the row's place in the whole batch. Give `new_state` the same `frozen`, `mesh` and `optimizer`.
    """
    optimizer_at = optimizer or functools.partial(make_optimizer, module, config)

    def train_step(
        state: TrainState, batch: Batch, learning_rate: Array, key: Array | None = None
    ) -> tuple[TrainState, StepMetrics]:
        key = jax.random.fold_in(jax.random.key(0) if key is None else key, state.step)
        gradients, totals = loss_gradients(
            module,
            state.variables,
            batch,
            micro_batches,
            objective=objective,
            key=key,
            frozen=frozen,
            mesh=mesh,
        )
        loss, gradient_norm = total_loss(module, totals, objective), optax.tree.norm(gradients)

        collections = dict(state.variables)
        params = collections.pop("params")
        trained = trainable(params, frozen)
        with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to its integer count.
            updates, optimizer_state = optimizer_at(learning_rate).update(gradients, state.optimizer, trained)
        variables = {
            **module.after_step(collections, totals.statistics, state.step),
            "params": with_trained(params, optax.apply_updates(trained, updates)),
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
        if mesh is not None:
            state = jax.lax.with_sharding_constraint(state, shardings(state, mesh))
        bases = jnp.sum(batch["ids"] != module.tokenizer.pad_id)
        report = module.report(totals.statistics)
        return state, StepMetrics(loss, gradient_norm, bases, state.skipped_in_a_row, totals.sums, report)

    return Program(train_step, donate_argnums=0)
