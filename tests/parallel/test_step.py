"""The training step on a mesh: where its arrays live, what travels, and objectives of one's own."""

import collections
import functools
import re

import chex
import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxdna.parallel import create_sharded, place_batch, shardings, with_shardings
from jaxdna_train.config import OptimizerConfig
from jaxdna_train.objective import MASKED_BASES, Objective, Totals
from jaxdna_train.step import make_step, new_state
from tests.parallel.devices import mesh_of_shape, on_devices
from tests.parallel.samples import ragged_batch, small_model, stand_in

# With a large epsilon, Adam's update follows the gradient's scale as well as its sign.
LINEAR, RATE = OptimizerConfig(epsilon=1.0, clip=0), np.float32(1)


def two_steps(batch, micro_batches=1, mesh=None, **options):
    module, variables = stand_in()
    state = new_state(module, variables, mesh=mesh, **{k: v for k, v in options.items() if k != "objective"})
    step = make_step(module, LINEAR, micro_batches, mesh=mesh, **options)
    state, first = step(state, batch, RATE)
    state, second = step(state, batch, RATE)
    return jax.device_get((state, first, second))


@pytest.mark.parametrize(("rows", "shape", "micro_batches"), [(21, (2, 2, 2), 2), (2, (1, 3, 1), 1)], ids=str)
@on_devices(8)
def test_a_batch_that_the_devices_cannot_share_gives_the_one_device_update(rows, shape, micro_batches):
    batch = ragged_batch(stand_in()[0], rows, 32)
    found = two_steps(batch, micro_batches, mesh_of_shape(*shape))
    chex.assert_trees_all_close(found, two_steps(batch), rtol=1e-4, atol=1e-6)


def noisy_regression(module, variables, batch, keys):
    """Two means with their own denominators, through dropout."""
    output = module.apply(variables, batch["ids"])
    pooled = output.hidden.mean(axis=1)
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 0.5, pooled.shape[1:]))(keys)
    errors = (jnp.where(kept, pooled, 0).reshape(len(pooled), 2, -1).sum(axis=-1) - batch["targets"]) ** 2
    sums = {"loss": (batch["known"] * errors).sum(axis=0), "weight": batch["known"].sum(axis=0)}
    draws = jnp.sum(kept & (batch["known"][:, :1] > 0), dtype=jnp.float32)
    return Totals(sums | {"draws": draws}, output.statistics)


def with_momentum(rate):
    return optax.sgd(rate / 20, momentum=0.9)


def is_bias(path):
    return path[-1] == "bias"


@on_devices(8)
def test_an_objective_with_random_keys_and_frozen_parameters_does_not_depend_on_the_mesh():
    module, variables = stand_in()
    batch = {
        "ids": ragged_batch(module, 19, 32)["ids"],
        "targets": np.random.default_rng(0).standard_normal((19, 2), np.float32),
        "known": (np.arange(19)[:, None] % [[2, 5]] == 0).astype(np.float32),
    }
    options = {"objective": Objective(noisy_regression), "frozen": is_bias, "optimizer": with_momentum}
    state, first, second = expected = two_steps(batch, **options)
    found = two_steps(batch, 2, mesh_of_shape(2, 4, 1), **options)
    chex.assert_trees_all_close(found, expected, rtol=1e-3, atol=1e-5)

    assert first.sums["draws"] != second.sums["draws"], "each step draws anew"
    np.testing.assert_array_equal(first.sums["weight"], [10, 4])
    before, after = variables["params"]["outer"], state.variables["params"]["outer"]
    np.testing.assert_array_equal(after["bias"], before["bias"])
    assert np.abs(after["kernel"] - before["kernel"]).max() > 1e-3
    assert set(optax.tree.get(state.optimizer, "trace")["outer"]) == {"kernel"}


@on_devices(8)
def test_the_state_is_created_in_shards_stays_in_them_and_is_donated():
    module, variables = stand_in()
    mesh = mesh_of_shape(2, 4, 1)
    created = create_sharded(module.init, mesh, jax.random.key(0), np.zeros((1, 8), np.int32))
    chex.assert_trees_all_close(jax.device_get(created), variables, atol=1e-6)
    old = new_state(module, created, mesh=mesh)
    for params in (old.variables["params"], optax.tree.get(old.optimizer, "nu")):
        kernel = params["head"]["kernel"]
        assert {shard.data.size for shard in kernel.addressable_shards} == {kernel.size // 4}

    batch = place_batch(ragged_batch(module, 21, 32), mesh, MASKED_BASES.fillers(module))
    assert {shard.data.shape for shard in batch["ids"].addressable_shards} == {(3, 32)}
    step = make_step(module, LINEAR, 3, mesh=mesh).lower(old, batch, RATE).compile()
    state, _ = step(old, batch, RATE)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(old))
    for leaf, sharding in zip(*map(jax.tree.leaves, (state, shardings(state, mesh))), strict=True):
        assert leaf.sharding.is_equivalent_to(sharding, leaf.ndim)

    # The compiler adds no gather of its own: there is one for each of the two large weights.
    gathered = re.findall(r"= f32\[([\d,]+)\]\S* all-gather(?:-start)?\(", step.as_text())
    kernels = [",".join(map(str, layer["kernel"].shape)) for layer in variables["params"].values()]
    assert sorted(gathered) == sorted(kernels), gathered
    assert not re.search(r"all-to-all|collective-permute", step.as_text())


def collectives(jaxpr, in_loop=False):
    """The name and size of each, and whether it is in a loop."""
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if re.match("all_|psum|pmax|reduce_scatter|ppermute", name):
            yield name, max(var.aval.size for var in (*equation.invars, *equation.outvars)), in_loop
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from collectives(inner, in_loop or name in ("scan", "while"))


@on_devices(8)
def test_weights_and_gradients_travel_once_a_step_whatever_the_number_of_micro_batches():
    module, variables = small_model("hybridmoe", backend="reference")
    mesh = mesh_of_shape(2, 2, 2, variables)
    shapes = with_shardings(jax.eval_shape(functools.partial(new_state, module), variables), mesh)
    step = make_step(module, LINEAR, 4, mesh=mesh).trace(shapes, ragged_batch(module, 32, 16), RATE)
    values = collections.Counter()
    for name, size, in_loop in collectives(step.jaxpr.jaxpr):
        values[name, in_loop] += size
    assert {name for name, in_loop in values if in_loop} == {"all_to_all", "pmax"}, values

    experts = variables["params"]["sparse"]["experts"]
    elsewhere = (experts["gate_up"].size + experts["down"].size) // 2
    held = sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) - elsewhere
    assert 0.8 * held < values["all_gather", False] == values["reduce_scatter", False] <= held, values
    assert values["psum", False] < 0.6 * held, values
