"""Models on a mesh under a user's own transformations, and the helpers for inference."""

import contextlib
import functools
from unittest import mock

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import Mesh, NamedSharding

from jaxdna.compiling import COMPILER_OPTIONS
from jaxdna.models import ldarnet
from jaxdna.parallel import batch_sharding, local_mesh, map_rows, place, sum_rows, with_shardings
from jaxdna_kernels.backends import Gpu, assume_gpu
from jaxdna_train.config import OptimizerConfig
from jaxdna_train.step import make_step, new_state
from tests.parallel.devices import mesh_of_shape, on_devices
from tests.parallel.samples import ragged_batch, small_model, stand_in


def score(module, variables, ids):
    output = module.apply(variables, ids)
    return jnp.mean(output.logits**2) + module.auxiliary_loss(output.statistics)


@pytest.mark.parametrize("where", ["our mesh", "a set mesh, odd rows", "own axes", "explicit axes"])
@on_devices(8)
def test_grad_of_apply_runs_on_shards_and_gives_the_one_device_result(where):
    module, variables = stand_in()
    ids = ragged_batch(module, 5 if "odd" in where else 12 if "explicit" in where else 16, 32)["ids"]
    function = jax.jit(jax.value_and_grad(functools.partial(score, module)))
    expected = jax.device_get(function(variables, ids))

    mesh = {"own axes": Mesh(jax.devices(), ("a",)), "explicit axes": jax.make_mesh((4, 2), ("a", "b"))}.get(
        where
    )
    if mesh:
        ids = jax.device_put(ids, NamedSharding(mesh, P("a")))
    else:
        mesh = mesh_of_shape(2, 2, 2)
    if where == "our mesh":
        variables, ids = place(variables, mesh), jax.device_put(ids, batch_sharding(mesh))
    with jax.set_mesh(mesh) if where not in ("our mesh", "own axes") else contextlib.nullcontext():
        assert "shard_map" in str(function.trace(variables, ids).jaxpr)
        chex.assert_trees_all_close(jax.device_get(function(variables, ids)), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
@on_devices(8)
def test_split_experts_work_under_vmap_and_grad():
    module, variables = small_model("hybridmoe", backend="xla")
    ids = ragged_batch(module, 16, 16)["ids"].reshape(2, 8, 16)
    gradient = jax.grad(lambda variables, ids: jnp.mean(module.apply(variables, ids).logits ** 2))
    function = jax.jit(jax.vmap(gradient, (None, 0)))
    found = function(place(variables, mesh_of_shape(1, 2, 4)), ids)
    chex.assert_trees_all_close(*jax.device_get((found, function(variables, ids))), rtol=1e-3, atol=1e-5)


@functools.partial(jax.jit, static_argnums=0, static_argnames="scale", compiler_options=COMPILER_OPTIONS)
def scaled_logits(module, variables, ids, *, scale):
    assert len(ids) == 2, "each device sees only its own rows"
    return scale * module.apply(variables, ids).logits


def statistics(module, variables, ids):
    return module.apply(variables, ids).statistics


@on_devices(8)
def test_rows_are_mapped_and_summed_on_every_device_and_equal_partials_compile_once():
    module, variables = stand_in()
    ids, mesh = ragged_batch(module, 16, 32)["ids"], local_mesh()
    expected, placed = jax.jit(module.apply)(variables, ids), place(variables, mesh)
    map_rows(functools.partial(scaled_logits, scale=2), mesh, module, placed, ids)
    with jax.no_tracing():
        logits = map_rows(functools.partial(scaled_logits, scale=2), mesh, module, placed, ids)
    assert len(logits.sharding.device_set) == 8
    np.testing.assert_allclose(logits, 2 * np.asarray(expected.logits), atol=1e-5)
    sums = sum_rows(statistics, mesh, module, placed, ids)
    chex.assert_trees_all_close(*jax.device_get((sums, expected.statistics)), rtol=1e-5)


@pytest.mark.slow
@on_devices(8)
def test_ldarnet_packs_each_shard_and_all_take_the_bucket_of_the_fullest():
    module, variables = small_model("ldarnet", backend="reference")
    mesh, switch, taken = mesh_of_shape(2, 4, 1), jax.lax.switch, []

    def watched(index, *rest):
        jax.debug.callback(lambda index: taken.append(int(index)), index)
        return switch(index, *rest)

    def small_or_whole(positions, *_):
        assert positions == 32, "a device packs its own row"
        return [4, positions]

    def forward(variables, ids):
        return module.apply(variables, ids).logits[:, :4]

    one_full = np.random.default_rng(0).integers(0, 4, (8, 32), np.int32)
    all_short = np.where(np.arange(32) < 4, one_full, module.tokenizer.pad_id)
    one_full[:7] = all_short[:7]
    on_one_device, on_mesh = jax.jit(forward), jax.jit(functools.partial(forward, place(variables, mesh)))
    for ids, bucket in ((all_short, 0), (one_full, 1)):
        expected = on_one_device(variables, ids)
        taken.clear()
        with (
            mock.patch.object(jax.lax, "switch", watched),
            mock.patch.object(ldarnet, "capacities", small_or_whole),
        ):
            np.testing.assert_allclose(
                on_mesh(jax.device_put(ids, batch_sharding(mesh))), expected, atol=1e-5
            )
        jax.effects_barrier()
        assert taken == [bucket] * 8, taken


@pytest.mark.slow
@pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="Pallas attention needs jax 0.11.2 or newer")
@pytest.mark.parametrize("card", [Gpu("NVIDIA A100", 80), Gpu("NVIDIA H100", 90)], ids=["A100", "H100"])
def test_a_step_with_pallas_attention_lowers_under_the_mesh(card, monkeypatch):
    monkeypatch.delenv("JAXDNA_PALLAS_INTERPRET", raising=False)
    module, variables = small_model("trinity", dtype="bfloat16", backend="xla", attention_backend="pallas")
    mesh = jax.sharding.AbstractMesh((2, 4, 2), ("data", "fsdp", "expert"), (jax.sharding.AxisType.Auto,) * 3)
    shapes = with_shardings(jax.eval_shape(functools.partial(new_state, module), variables), mesh)
    rows = jax.ShapeDtypeStruct((32, 256), np.int32, sharding=batch_sharding(mesh))
    architecture = divmod(card.compute_capability, 10)
    with (
        assume_gpu(card),
        jax.sharding.use_abstract_mesh(mesh),
        mock.patch("jax.experimental.mosaic.gpu.utils._infer_arch", lambda: architecture),
    ):
        step = make_step(module, OptimizerConfig(), 2, mesh=mesh).trace(
            shapes, {"ids": rows, "labels": rows}, 0.0
        )
        text = step.lower(lowering_platforms=("cuda",)).as_text()
    # One of a device's two rows at a time, on both strands.
    calls = [line for line in text.splitlines() if "custom_call @mosaic_gpu" in line]
    assert len(calls) >= 3 and all("tensor<2x256x" in line for line in calls)
