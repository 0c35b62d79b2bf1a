"""The compiled programs of fine-tuning, which seeds, folds and tasks of one shape share."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, PyTree

from jaxdna.compiling import COMPILER_OPTIONS
from jaxdna.models.base import MaskedModel
from jaxdna.parallel import place, shardings
from jaxdna_train.config import OptimizerConfig
from jaxdna_train.finetuning import lora
from jaxdna_train.finetuning.objective import Tuned
from jaxdna_train.objective import Batch, trainable, with_trained
from jaxdna_train.step import TrainState, make_step, new_state


class State(NamedTuple):
    training: TrainState
    average: PyTree
    """Of the trained parameters, or None."""
    losses: Array
    """The sum over the steps so far. Keeping it here spares the host a wait after each."""


class Trainer:
    def __init__(
        self, tuned: Tuned, weight_decay: float, average: float, uses_lora: bool, mesh: Mesh
    ) -> None:
        self._tuned, self._average, self.mesh = tuned, average, mesh
        self._module = cast(MaskedModel, tuned)
        self._optimizer = OptimizerConfig(weight_decay=weight_decay)
        self._frozen = lora.is_frozen if uses_lora else None
        self._begin = jax.jit(self._new_state, donate_argnums=0)
        self._merged = jax.jit(lora.merged) if uses_lora else dict
        self.step = functools.cache(self._compile_step)

    def begin(self, variables: PyTree) -> State:
        """`variables` are NumPy arrays, and stay as they are."""
        return self._begin(place(variables, self.mesh))

    def current_params(self, state: State) -> PyTree:
        """The model's and the head's, valid until the next step."""
        params = state.training.variables["params"]
        return self._merged(params if state.average is None else with_trained(params, state.average))

    def _new_state(self, variables: PyTree) -> State:
        trained = trainable(variables["params"], self._frozen)
        average = optax.tree.zeros_like(trained) if self._average else None
        return self._placed(
            State(new_state(self._module, variables, frozen=self._frozen), average, jnp.zeros(()))
        )

    def _placed(self, state: State) -> State:
        return jax.lax.with_sharding_constraint(state, shardings(state, self.mesh))

    def _compile_step(self, micro_batches: int) -> Callable[[State, Any, Any, Array], State]:
        """`step(state, batch, learning_rate, key)`."""
        update = make_step(
            self._module,
            self._optimizer,
            micro_batches,
            objective=self._tuned.objective,
            frozen=self._frozen,
            mesh=self.mesh,
        )

        def finetuning_step(state: State, batch: Batch, learning_rate: Array, key: Array) -> State:
            # The decay rises from 0, so that the first weights do not linger in the average.
            taken = state.training.step.astype(jnp.float32)
            decay = jnp.minimum(self._average, taken / (taken + 9))
            training, metrics = update(state.training, batch, learning_rate, key)
            average = state.average
            if average is not None:
                trained = trainable(training.variables["params"], self._frozen)
                average = optax.incremental_update(trained, average, 1 - decay)
            loss = jnp.where(metrics.skipped_in_a_row == 0, metrics.loss, 0)
            return self._placed(State(training, average, state.losses + loss))

        return jax.jit(finetuning_step, donate_argnums=0, compiler_options=COMPILER_OPTIONS)


shared_trainer = functools.lru_cache(maxsize=8)(Trainer)


def bytes_per_base(module: MaskedModel, parameters: int) -> int:
    """A generous guess at what the backward pass keeps. Depth times width grows as the size's root."""
    return int(30 * module.execution.compute_dtype.itemsize * math.sqrt(parameters))
