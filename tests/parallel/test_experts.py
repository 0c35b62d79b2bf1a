"""Sharded expert dispatch, on a mesh of 16 devices with twelve experts."""

import functools
from unittest import mock

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import P

from jaxdna.parallel import MeshConfig, batch_sharding, make_mesh
from jaxdna.parallel.experts import mix_split_experts, slots_per_peer
from jaxdna.parallel.rules import stored_specs
from jaxdna.parallel.shards import gatherer, on_shards, shard_map
from jaxdna_kernels.moe import mix_experts
from tests.parallel.devices import on_devices

EXPERTS, DEVICES, TOKENS, WIDTH, HIDDEN = 12, 16, 48, 32, 8

_random = np.random.default_rng(0)
X, COTANGENT = _random.standard_normal((2, DEVICES, TOKENS, WIDTH), np.float32)
WEIGHTS = _random.random((DEVICES, TOKENS, 2), np.float32)
TENSORS = {
    "gate_up": _random.standard_normal((EXPERTS, WIDTH, 2 * HIDDEN), np.float32) / 6,
    "down": _random.standard_normal((EXPERTS, HIDDEN, WIDTH), np.float32) / 3,
}
_balanced = np.arange(WEIGHTS.size, dtype=np.int32).reshape(WEIGHTS.shape) % EXPERTS
_is_last_device = (np.arange(DEVICES) == DEVICES - 1)[:, None, None]
ROUTINGS = {
    "balanced": _balanced,
    "random, with padding": _random.integers(-1, EXPERTS, WEIGHTS.shape, np.int32),
    "all to one expert": np.full_like(_balanced, 7),
    "all to one device": _balanced % 2,
    "one device's all to one expert": np.where(_is_last_device, 11, _balanced),
    "only padding": np.full_like(_balanced, -1),
}


def mix_on_shard(tensors, x, weights, chosen):
    assert len(tensors["down"]) == 3, "each device holds a quarter of the experts"
    return mix_split_experts(x, chosen, weights, **tensors, experts=EXPERTS, backend="xla"), None


def mesh():
    return make_mesh(MeshConfig(data=2, expert=8, fsdp=1), TENSORS)


@functools.partial(jax.jit, static_argnums=0)
def value_and_gradients(split, chosen):
    def mix(tensors, x, weights):
        if split:
            return on_shards(mix_on_shard, mesh(), tensors, x, weights, chosen)[0]
        return mix_experts(x, chosen, weights, **tensors, backend="reference")

    value, pull_back = jax.vjp(mix, TENSORS, X, WEIGHTS)
    return value, pull_back(COTANGENT)


@pytest.mark.parametrize("routing", ROUTINGS)
@on_devices(DEVICES)
def test_no_token_is_dropped_under_any_imbalance(routing):
    found, expected = (
        jax.device_get(value_and_gradients(split, ROUTINGS[routing])) for split in (True, False)
    )
    chex.assert_trees_all_close(found[0], expected[0], rtol=1e-5, atol=1e-5)
    chex.assert_trees_all_close(found[1], expected[1], rtol=1e-4, atol=5e-4)


@on_devices(DEVICES)
def test_a_balanced_device_sends_at_most_twice_its_routed_bytes_out_and_back_together():
    all_to_all, sent = jax.lax.all_to_all, []

    def metered(x, axis_name, **options):
        peers = jax.lax.axis_size(axis_name)
        jax.debug.callback(functools.partial(sent.append, x.nbytes * (peers - 1) // peers))
        return all_to_all(x, axis_name, **options)

    def on_shard(shards, *rows):
        return mix_on_shard(gatherer(TENSORS, mesh())(shards), *rows)[0]

    rows = P(*batch_sharding(mesh()).spec)
    mix = jax.jit(shard_map(on_shard, mesh(), (stored_specs(TENSORS, mesh()), rows, rows, rows), rows))

    def sent_over_routed(routing):
        sent.clear()
        with mock.patch.object(jax.lax, "all_to_all", metered):
            mix(TENSORS, X, WEIGHTS, ROUTINGS[routing]).block_until_ready()
        jax.effects_barrier()
        return sum(sent) / (2 * X.nbytes)

    balanced, skewed = sent_over_routed("balanced"), sent_over_routed("all to one expert")
    assert 1.5 <= balanced <= 2 < skewed, (balanced, skewed)


@given(st.integers(1, 10_000), st.sampled_from([2, 3, 4, 6, 8, 12]), st.sampled_from([64, 768, 2048, 8192]))
def test_an_even_share_fits_one_exchange_of_at_most_twice_the_routed_bytes(share, peers, token_bytes):
    slots = slots_per_peer(share * peers, peers, token_bytes)
    assert slots >= share
    assert (peers - 1) * slots * (2 * token_bytes + 8) <= 2 * share * peers * token_bytes
