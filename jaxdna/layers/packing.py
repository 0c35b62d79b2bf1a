"""Packing a batch's chunks into one stream, whose length follows their real number."""

import functools
import math

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Int

from jaxdna_kernels.backends import Backend
from jaxdna_kernels.moving_average import sum_of_scans
from jaxdna_kernels.segments import PADDING, number_runs, run_starts

ALIGNMENT = 128
MIN_SAVED_SLOTS = 256
BUCKETS = {1.2: 1e8, 2.0: 5e9}
"""The smaller capacities, as multiples of the number of chunks that the model aims at, and the FLOPs
that each must save to be worth compiling."""


def capacities(positions: int, compression: float, flops_per_slot: float) -> list[int]:
    """Rising stream lengths. The last has a slot for every position, so no chunk is ever dropped."""
    sizes = {positions}
    for headroom, min_saved_flops in BUCKETS.items():
        size = ALIGNMENT * math.ceil(headroom * positions / compression / ALIGNMENT)
        if positions - size >= max(MIN_SAVED_SLOTS, min_saved_flops / flops_per_slot):
            sizes.add(size)
    return sorted(sizes)


class Packing(struct.PyTreeNode):
    """Where each chunk of a batch lies in a stream of shape (1, capacity)."""

    sources: Int[Array, " capacity"]
    """Each slot's first position in the flattened batch; past its end for an unused slot."""
    slots: Int[Array, "batch length"]
    """Each position's chunk; past the stream's end at padding."""
    segment_ids: Int[Array, "1 capacity"]

    @classmethod
    def of(cls, boundaries: Bool[Array, "batch length"], segment_ids: Array, capacity: int) -> "Packing":
        flat, total = boundaries.ravel(), boundaries.size
        slots = jnp.cumsum(flat, dtype=jnp.int32) - 1
        unused = total + jnp.arange(capacity)
        sources = unused.at[jnp.where(flat, slots, capacity)].set(jnp.arange(total), mode="drop")
        runs = number_runs(segment_ids, boundaries.shape)
        return cls(
            sources=sources,
            slots=jnp.where(runs == PADDING, capacity, slots.reshape(runs.shape)),
            segment_ids=runs.ravel().at[sources].get(mode="fill", fill_value=PADDING)[None],
        )

    @property
    def positions(self) -> Int[Array, "1 capacity"]:
        """Each chunk's rank in its own sequence."""
        return jnp.arange(self.sources.size)[None] - run_starts(self.segment_ids)

    def select(self, values: Array) -> Array:
        """(batch, length, ...) to (1, capacity, ...): the value at each chunk's first position."""
        rows = values.reshape(-1, *values.shape[2:]).at[self.sources]
        return rows.get(mode="fill", fill_value=0, unique_indices=True, indices_are_sorted=True)[None]

    def spread(self, values: Array) -> Array:
        """(1, capacity, ...) to (batch, length, ...): each position gets its chunk's value."""
        return values[0].at[self.slots].get(mode="fill", fill_value=0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def spread_repeatably(packing: Packing, values: Array, backend: Backend) -> Array:
    """`packing.spread`, whose own gradient a GPU would sum in a different order each time."""
    return packing.spread(values)


def _sum_each_chunk(backend: Backend, packing: Packing, cotangent: Array) -> tuple[None, Array]:
    continues = (packing.slots == jnp.roll(packing.slots, -1, axis=1)).astype(jnp.float32)
    # The forward scan keeps nothing, so it adds the cotangent a second time.
    sums = sum_of_scans(jnp.stack([0 * continues, continues]), cotangent, backend=backend) - cotangent
    return None, packing.select(sums)


spread_repeatably.defvjp(lambda packing, values, _: (packing.spread(values), packing), _sum_each_chunk)
