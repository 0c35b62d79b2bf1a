import chex
import jax
import numpy as np
import optax
import pytest

import jaxdna
from jaxdna import presets
from jaxdna.checkpoints.variables import random_variables
from jaxdna.data.masking import IGNORED
from jaxdna_train.config import OptimizerConfig
from jaxdna_train.objective import loss_gradients
from jaxdna_train.step import make_step, new_state
from tests.train.runs import padded_batch
from tests.train.stand_in import StandIn, StandInConfig

RATE = np.float32(1e-2)


def stand_in(**settings):
    module = StandIn(StandInConfig(**settings))
    return module, random_variables(module.config, 0)


def fresh_state(module, variables):
    return new_state(module, jax.tree.map(np.array, variables))


def assert_same_step(module, variables, batch, micro_batches, tolerance):
    # Adam's first update is the gradient's sign, which hides a wrong scale and magnifies rounding near
    # zero. With a large epsilon it follows the gradient.
    config = OptimizerConfig(epsilon=1.0, weight_decay=0, clip=0)
    (whole, whole_metrics), (parts, part_metrics) = (
        jax.device_get(make_step(module, config, count)(fresh_state(module, variables), batch, np.float32(1)))
        for count in (1, micro_batches)
    )
    chex.assert_trees_all_close(whole_metrics, part_metrics, rtol=tolerance)
    chex.assert_trees_all_close(whole.variables, parts.variables, rtol=0, atol=tolerance)
    moments = [optax.tree.get(state.optimizer, "mu") for state in (whole, parts)]
    for ours, expected in zip(*map(jax.tree.leaves, moments), strict=True):
        assert np.abs(ours - expected).max() <= tolerance * np.abs(expected).max() + 1e-12


@pytest.mark.parametrize(("auxiliary", "micro_batches"), [(True, 4), (True, 5), (False, 4)])
def test_accumulation_equals_the_large_batch(auxiliary, micro_batches):
    assert_same_step(*stand_in(auxiliary=auxiliary), padded_batch(32, 32), micro_batches, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("ldarnet-2m", {"layout": ["m1", ["M1"], "t1"], "state_size": 16}),
        ("hybridmoe-tiny", {"layers": 1, "first_dense": 0, "last_dense": 0}),
    ],
    ids=["ldarnet", "hybridmoe"],
)
def test_one_batch_of_32_and_four_of_8_give_a_real_model_the_same_update(preset, changes):
    config = presets.model_config(presets.read(preset)["model"] | changes, preset)
    model = jaxdna.create(config, dtype="float32", backend="reference")
    assert_same_step(model.module, model.variables, padded_batch(32, 24), 4, 1e-4)


def test_the_statistics_pass_computes_only_what_the_auxiliary_loss_needs():
    def matmuls(auxiliary):
        module, variables = stand_in(auxiliary=auxiliary)
        gradients = jax.jit(lambda v, batch: loss_gradients(module, v, batch, 4))
        return gradients.lower(variables, padded_batch(32, 32)).as_text().count("dot_general")

    # Two layers forward and three products backward; then the first layer again, but not the head.
    assert (matmuls(False), matmuls(True)) == (5, 6)


def test_a_non_finite_step_changes_only_the_counters():
    module, variables = stand_in(poison=(4,))
    step = make_step(module, OptimizerConfig())
    clean, poisoned = padded_batch(8, 32), padded_batch(8, 32)
    poisoned["ids"][0, 0] = 4
    state, _ = step(fresh_state(module, variables), clean, RATE)
    before = jax.tree.map(np.array, state)

    for expected in (1, 2):
        state, metrics = step(state, poisoned, RATE)
        assert np.isnan(metrics.loss) and metrics.skipped_in_a_row == expected
    chex.assert_trees_all_equal((state.variables, state.optimizer), (before.variables, before.optimizer))

    state, _ = step(state, clean, RATE)
    assert (state.step, state.skipped, state.skipped_in_a_row) == (4, 2, 0)
    assert state.variables["balance"]["tilt"] > before.variables["balance"]["tilt"] > 0


def test_the_step_donates_its_state_compiles_once_and_takes_an_empty_batch():
    module, variables = stand_in()
    step = make_step(module, OptimizerConfig())
    old = jax.device_put(fresh_state(module, variables), may_alias=False)
    state, _ = step(old, padded_batch(8, 32), RATE)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(old))

    empty = {
        "ids": np.full((8, 32), module.tokenizer.pad_id, np.int32),
        "labels": np.full((8, 32), IGNORED, np.int32),
    }
    with jax.no_tracing():
        state, metrics = step(state, empty, RATE / 2)
    assert (metrics.loss, metrics.bases, state.skipped) == (0, 0, 0)
