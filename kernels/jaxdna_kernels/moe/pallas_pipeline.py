"""A persistent matmul for Hopper, in which two warpgroups take turns at the tensor cores.

A third warpgroup copies the operands of tile after tile through one ring of buffers. While one of
the two multiplies, the other works its last tile into results and stores them, so that costs no time.
"""

# Types are also checked against jax 0.10.2, whose Pallas lacks some of what is used here.
# mypy: disable-error-code="attr-defined, call-arg"

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from jaxdna_kernels.backends import gpu
from jaxdna_kernels.pallas_launch import kernel_call, matrix_buffer
from jaxdna_kernels.pallas_support import interpreting

TILE = 128
STEP = 64
PIECE = 64
"""Results leave in squares of this size."""
# Tuned on an H100. The ring's stages and each warpgroup's buffers for pieces fill its shared memory.
STAGES, BUFFERS = 5, 4


class Panel(NamedTuple):
    """How one operand of a tile lies in memory."""

    summed_last: bool
    shared: bool = False
    """Whether tiles 2n and 2n + 1 read the same one."""
    size: int = TILE


class Source(NamedTuple):
    """Where a panel begins in a matrix."""

    matrix: Any
    start: Any
    first_summed: Any = 0


@dataclasses.dataclass(frozen=True)
class Staging:
    """One warpgroup's shared memory for results, and a barrier for each pair of its buffers."""

    buffers: Sequence[Any]
    filled: Sequence[Any]

    def store(self, results: Any) -> None:
        """Writes each (square of values, place in global memory)."""
        plgpu.wait_smem_to_gmem(0, wait_read_only=True)
        for number, (value, place) in enumerate(results):
            if number >= len(self.buffers):
                plgpu.wait_smem_to_gmem(len(self.buffers) - 1, wait_read_only=True)
            self.store_through(self.buffers[number % len(self.buffers)], value, place)

    @staticmethod
    def store_through(buffer: Any, value: Array, place: Any) -> None:
        buffer[...] = value.astype(buffer.dtype)
        plgpu.commit_smem()
        plgpu.copy_smem_to_gmem(buffer, place)


class Tile(NamedTuple):
    steps: Any
    sources: Sequence[Source]
    finish: Callable[..., None]
    """Takes the staging and the product of each left panel with the right one."""
    prepare: Callable[[Staging], None] = lambda _: None


def _rem(natural: Array, divisor: int) -> Array:
    return lax.rem(natural.astype(jnp.uint32), jnp.uint32(divisor)).astype(jnp.int32)


def multiply(
    name: str,
    schedule: Callable[..., tuple[Any, Callable[[Array], Tile]]],
    panels: Sequence[Panel],
    inputs: Sequence[Any],
    outputs: Sequence[jax.ShapeDtypeStruct],
) -> Sequence[Array]:
    """`schedule(*inputs, *outputs)` gives the even number of tiles, and a function that describes one.

    The last of `panels` is the right operand, and the others are left ones.
    """
    card, dtype = gpu(), outputs[0].dtype
    # The interpreter has no clusters, and three programs there give each several tiles.
    cluster = 1 if interpreting() else 2
    programs = card.multiprocessors // cluster * cluster if card else 3

    def kernel(*refs: Any) -> None:
        *arrays, ring, full, free, staging_buffers, staging_filled = refs
        count, describe = schedule(*arrays)
        warpgroup, first = lax.axis_index("warpgroup"), lax.axis_index("program") * cluster
        if cluster > 1:
            first += lax.axis_index("pair")

        def for_each_tile(body: Callable[[Tile, Array, Array], None]) -> None:
            def visit(turn: Array, filled: Array) -> Array:
                tile = describe(first + turn * programs)
                body(tile, turn & 1, filled)
                return filled + tile.steps

            turns = lax.div(count - first + (programs - 1), jnp.int32(programs))
            lax.fori_loop(jnp.int32(0), turns, visit, jnp.int32(0))

        def copy(tile: Tile, owner: Array, filled: Array) -> None:
            @pl.loop(jnp.int32(0), jnp.int32(tile.steps))
            def _(step: Array) -> None:
                slot = _rem(filled + step, STAGES)
                plgpu.barrier_wait(free.at[slot])
                for panel, source, buffer in zip(panels, tile.sources, ring, strict=True):
                    place = pl.ds(source.first_summed + step * STEP, STEP), pl.ds(source.start, panel.size)
                    plgpu.copy_gmem_to_smem(
                        source.matrix.at[place[::-1] if panel.summed_last else place],
                        buffer.at[slot],
                        full.at[owner * STAGES + slot],
                        collective_axes="pair" if panel.shared and cluster > 1 else None,
                    )

        def work(tile: Tile, owner: Array, filled: Array) -> None:
            def release(step: Array) -> None:
                pl.when(step >= 0)(lambda: plgpu.barrier_arrive(free.at[_rem(filled + step, STAGES)]))

            def accumulate(*accumulators: Any) -> list[Array]:
                @pl.loop(jnp.int32(0), jnp.int32(tile.steps))
                def _(step: Array) -> None:
                    slot = _rem(filled + step, STAGES)
                    plgpu.barrier_wait(full.at[warpgroup * STAGES + slot])
                    *lefts, right = (buffer.at[slot] for buffer in ring)
                    right = right.transpose((1, 0)) if panels[-1].summed_last else right
                    for accumulator, left, panel in zip(accumulators, lefts, panels, strict=False):
                        plgpu.wgmma(accumulator, left if panel.summed_last else left.transpose((1, 0)), right)
                    plgpu.wgmma_wait(len(accumulators))
                    release(step - 1)

                products = [accumulator[...] for accumulator in accumulators]
                release(jnp.int32(tile.steps) - 1)
                return products

            @pl.when(owner == warpgroup)
            def _() -> None:
                staging = Staging(
                    [staging_buffers.at[warpgroup, piece] for piece in range(BUFFERS)],
                    [staging_filled.at[2 * pair + warpgroup] for pair in range(BUFFERS // 2)],
                )
                tile.prepare(staging)
                shapes = [plgpu.ACC((panel.size, TILE)) for panel in panels[:-1]]
                tile.finish(staging, *pl.run_scoped(accumulate, *shapes))

        # Every buffer starts as released, and its last release is awaited, so all waits pair up.
        @pl.when(warpgroup == 2)
        def _() -> None:
            plgpu.set_max_registers(40, action="decrease")
            for slot in range(STAGES):
                plgpu.barrier_arrive(free.at[slot])
            for_each_tile(copy)
            for slot in range(STAGES):
                plgpu.barrier_wait(free.at[slot])

        @pl.when(warpgroup < 2)
        def _() -> None:
            plgpu.set_max_registers(232, action="increase")
            for_each_tile(work)
            plgpu.wait_smem_to_gmem(0)

    shapes = [(panel.size, STEP) if panel.summed_last else (STEP, panel.size) for panel in panels]
    scratch = (
        [matrix_buffer((STAGES, *shape), dtype) for shape in shapes],
        # A warpgroup must see every turn of a barrier that it waits on, so each has its own.
        plgpu.Barrier(num_arrivals=len(panels), num_barriers=2 * STAGES),
        plgpu.ClusterBarrier(collective_axes=("pair",), num_barriers=STAGES)
        if cluster > 1
        else plgpu.Barrier(num_barriers=STAGES),
        matrix_buffer((2, BUFFERS, PIECE, PIECE), dtype),
        plgpu.Barrier(num_arrivals=2, num_barriers=BUFFERS),
    )
    pairs = {"cluster": (cluster,), "cluster_names": ("pair",)} if cluster > 1 else {}
    call = kernel_call(
        kernel, name, programs // cluster, outputs, scratch, num_threads=3, thread_name="warpgroup", **pairs
    )
    return jax.custom_batching.sequential_vmap(call)(*inputs)
