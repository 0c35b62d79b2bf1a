"""Routed experts that are split over devices: tokens travel to their experts, and results travel back.

Shapes are static, so an exchange has a fixed number of slots for each peer. Balanced routing fits in
one exchange. What does not fit goes in further ones, as many as the busiest pair of devices needs.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdna.parallel.rules import EXPERT, expert_shards
from jaxdna.parallel.shards import shard_axes
from jaxdna_kernels.backends import Backend, gpu
from jaxdna_kernels.moe import mix_experts
from jaxdna_kernels.moe.dispatch import combine, take

HEADROOM = 1.25
"""The most slots for a peer, as a multiple of its even share."""
_LABEL_BYTES = 8


class _Setting(NamedTuple):
    peers: int
    slots: int
    backend: Backend


class _Routes(NamedTuple):
    """For each of the tokens' choices."""

    peer: Int[Array, "tokens choices"]
    """Past the last peer for a choice that goes nowhere."""
    expert: Int[Array, "tokens choices"]
    """Among that peer's own."""
    rank: Int[Array, "tokens choices"]
    """Its place in the queue for that peer."""
    exchanges: Int[Array, ""]
    """The same on all peers."""


def experts_here(experts: int) -> int:
    """How many of a layer's routed experts the device that is being traced for holds."""
    return experts // expert_shards(experts, jax.sharding.get_abstract_mesh()) if shard_axes() else experts


def slots_per_peer(choices: int, peers: int, token_bytes: int) -> int:
    """As many as keep all that a device sends, out and back, within twice its routed tokens' bytes."""
    affordable = 2 * choices * token_bytes // ((peers - 1) * (2 * token_bytes + _LABEL_BYTES))
    return max(min(affordable, math.ceil(HEADROOM * choices / peers)), math.ceil(choices / peers))


def mix_split_experts(
    x: Float[Array, "... width"],
    chosen: Int[Array, "... choices"],
    weights: Float[Array, "... choices"],
    gate_up: Float[Array, "own width 2*hidden"],
    down: Float[Array, "own hidden width"],
    *,
    experts: int,
    backend: Backend = "auto",
) -> Float[Array, "... width"]:
    """`mix_experts`, on a device that holds only its `experts_here` of the `experts`."""
    own, width = len(down), x.shape[-1]
    if own == experts:
        return mix_experts(x, chosen, weights, gate_up, down, backend=backend)
    peers = experts // own
    setting = _Setting(peers, slots_per_peer(chosen.size, peers, width * x.dtype.itemsize), backend)
    chosen = chosen.reshape(-1, chosen.shape[-1]).astype(jnp.int32)
    routes = _route(chosen, own, setting)
    operands = x.reshape(-1, width), weights.reshape(chosen.shape).astype(jnp.float32), gate_up, down
    return (_exchange(setting, routes, 0, *operands) + _overflow(setting, routes, *operands)).reshape(x.shape)


def _route(chosen: Array, own: int, setting: _Setting) -> _Routes:
    peer = jnp.where(chosen < 0, setting.peers, chosen // own)
    bound_for = peer.reshape(1, -1) == jnp.arange(setting.peers)[:, None]
    queued = jnp.cumsum(bound_for, axis=1, dtype=jnp.int32)
    rank = jnp.where(bound_for, queued - 1, 0).sum(axis=0).reshape(chosen.shape)
    longest = jax.lax.pmax(queued[:, -1].max(), EXPERT)
    return _Routes(peer, chosen % own, rank, (longest + setting.slots - 1) // setting.slots)


def _swap(slots: Array) -> Array:
    return jax.lax.all_to_all(slots, EXPERT, split_axis=0, concat_axis=0, tiled=True)


def _swap_both(tokens: Array, labels: Array) -> tuple[Array, Array]:
    if gpu():
        return _swap(tokens), _swap(labels)
    # Between hosts' CPUs, two exchanges that do not wait for each other can deadlock.
    both = _swap(jnp.concatenate([tokens.astype(labels.dtype), labels], axis=1))
    return both[:, : tokens.shape[1]].astype(tokens.dtype), both[:, tokens.shape[1] :]


def _exchange(
    setting: _Setting,
    routes: _Routes,
    turn: int | Array,
    x: Array,
    weights: Array,
    gate_up: Array,
    down: Array,
) -> Array:
    """Each token's sum over those of its choices whose turn it is."""
    size, choices = setting.peers * setting.slots, routes.peer.size
    due = (routes.rank // setting.slots == turn) & (routes.peer < setting.peers)
    slot_of_choice = jnp.where(due, routes.peer * setting.slots + routes.rank % setting.slots, size)
    choice_of_slot = jnp.full(size, choices).at[slot_of_choice.ravel()].set(jnp.arange(choices), mode="drop")
    token_of_slot = choice_of_slot // routes.peer.shape[1]
    # One message carries both. Counted from 1, the expert of an empty slot reads as "nowhere".
    labels = jnp.stack([routes.expert.astype(jnp.float32) + 1, weights], axis=-1).reshape(choices, 2)

    tokens, labels = _swap_both(_to_slots(x, token_of_slot, slot_of_choice), take(labels, choice_of_slot))
    expert, weight = jnp.split(labels, 2, axis=1)
    results = mix_experts(
        tokens, expert.astype(jnp.int32) - 1, weight, gate_up, down, backend=setting.backend
    )
    return _to_tokens(_swap(results), token_of_slot, slot_of_choice)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _overflow(setting: _Setting, routes: _Routes, *operands: Array) -> Array:
    """The exchanges after the first. The backward pass repeats them, so they keep no memory."""

    def add(turn: Array, total: Array) -> Array:
        return total + _exchange(setting, routes, turn, *operands)

    return jax.lax.fori_loop(1, routes.exchanges, add, jnp.zeros_like(operands[0]))


def _overflow_gradients(setting: _Setting, saved: tuple, cotangent: Array) -> tuple[Array | None, ...]:
    routes, *operands = saved

    def add(turn: Array, totals: list[Array]) -> list[Array]:
        _, pull_back = jax.vjp(functools.partial(_exchange, setting, routes, turn), *operands)
        return [total + part for total, part in zip(totals, pull_back(cotangent), strict=True)]

    return None, *jax.lax.fori_loop(1, routes.exchanges, add, [jnp.zeros_like(x) for x in operands])


_overflow.defvjp(lambda setting, *saved: (_overflow(setting, *saved), saved), _overflow_gradients)


# Each of these two gathers is the other's gradient, which JAX would compute with a scatter.
@jax.custom_vjp
def _to_slots(tokens: Array, token_of_slot: Array, slot_of_choice: Array) -> Array:
    return take(tokens, token_of_slot)


@jax.custom_vjp
def _to_tokens(slots: Array, token_of_slot: Array, slot_of_choice: Array) -> Array:
    return combine(slots, slot_of_choice)


_to_slots.defvjp(
    lambda tokens, *indices: (_to_slots(tokens, *indices), indices),
    lambda indices, cotangent: (_to_tokens(cotangent, *indices), None, None),
)
_to_tokens.defvjp(
    lambda slots, *indices: (_to_tokens(slots, *indices), indices),
    lambda indices, cotangent: (_to_slots(cotangent, *indices), None, None),
)
