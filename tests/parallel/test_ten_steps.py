"""The mesh does not change what training computes."""

import functools
from unittest import mock

import chex
import jax
import numpy as np
import pytest

from jaxdna.parallel import place, place_batch
from jaxdna_kernels.ssd import tiles
from jaxdna_train.config import OptimizerConfig
from jaxdna_train.objective import MASKED_BASES
from jaxdna_train.step import make_step, new_state
from tests.parallel.devices import mesh_of_shape, on_devices
from tests.parallel.samples import ragged_batch, small_model

STEPS, LENGTH, RATE = 10, 16, np.float32(3e-3)


def train(name, rows, shapes=(), micro_batches=1, **execution):
    """Each step's metrics, and the model's own collections. The meshes' `shapes` share the steps in turn."""
    module, variables = small_model(name, **execution)
    state, history = new_state(module, variables), []
    for seed in range(STEPS):
        batch, mesh = ragged_batch(module, rows, LENGTH, seed), None
        if shapes:
            mesh = mesh_of_shape(*shapes[seed * len(shapes) // STEPS], variables)
            state, batch = place(state, mesh), place_batch(batch, mesh, MASKED_BASES.fillers(module))
        state, metrics = make_step(module, OptimizerConfig(), micro_batches, mesh=mesh)(state, batch, RATE)
        history.append(jax.device_get(metrics))
    collections = {key: value for key, value in state.variables.items() if key != "params"}
    return jax.tree.map(lambda *values: np.stack(values), *history), jax.device_get(collections)


@functools.cache
def on_one_device(name, rows):
    return train(name, rows, backend="xla")


def assert_as_on_one_device(name, rows, *arguments, **execution):
    (expected, expected_collections), (found, collections) = (
        on_one_device(name, rows),
        train(name, rows, *arguments, **execution),
    )
    np.testing.assert_allclose(found.loss, expected.loss, rtol=0, atol=1e-4, equal_nan=False)
    # Adam hides a gradient's scale from the losses.
    np.testing.assert_allclose(found.gradient_norm, expected.gradient_norm, rtol=1e-3)
    np.testing.assert_array_equal(found.bases, expected.bases)
    chex.assert_trees_all_close(
        (found.report, collections), (expected.report, expected_collections), atol=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "micro_batches", "remat"),
    [((8, 1, 1), 1, False), ((1, 4, 2), 1, True), ((2, 2, 2), 2, False)],
    ids=str,
)
@pytest.mark.parametrize("name", ["trinity", "hybridmoe", "ldarnet"])
@on_devices(8)
def test_ten_steps_on_xla(name, shape, micro_batches, remat):
    assert_as_on_one_device(name, 13, [shape], micro_batches, backend="xla", remat=remat)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["trinity", "hybridmoe", "ldarnet"])
@on_devices(8)
def test_ten_steps_through_triton(name):
    # The interpreter's time goes with the steps that a program walks, and these rows are short.
    brief = {"steps": 4, "STRIPS": 16}
    table = {
        kernel: {key: brief.get(key, size) for key, size in tile.items()}
        for kernel, tile in tiles.FLOAT32.items()
    }
    with mock.patch.dict(tiles.FLOAT32, table):
        assert_as_on_one_device(name, 8, [(4, 1, 2), (1, 2, 4)], backend="triton")
