"""Warp specialisation on Hopper: one warpgroup copies with TMA while the others multiply."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from jaxdna_kernels.attention.pallas_blocks import Mask
from jaxdna_kernels.attention.pallas_plan import ROWS, Sight, Task, Tiles
from jaxdna_kernels.pallas_launch import kernel_call, matrix_buffer

LAYOUT = plgpu.Layout.WGMMA

# Registers a thread for (multiplying, copying) warpgroups, by the number of the former. Together
# they must not exceed what the block starts with, or the request for more never returns.
REGISTERS = {2: (232, 40), 3: (160, 32), 4: (112, 32)}

# Programs take several tasks only while this many remain, which is four waves on an H100.
FEWEST_PROGRAMS = 512


class Ring(NamedTuple):
    """Buffers that are filled and read in rotation. `count` numbers the fillings from zero."""

    buffers: Sequence[Any]
    full: Any
    free: Any

    @classmethod
    def of(cls, buffers: Sequence[Any], copies: int, readers: int) -> "Ring":
        stages = buffers[0].shape[0]
        return cls(
            buffers,
            plgpu.Barrier(num_arrivals=copies, num_barriers=stages),
            plgpu.Barrier(num_arrivals=readers, num_barriers=stages),
        )

    def halves(self, middle: int, held_longest: int) -> list["Ring"]:
        """Two views of this ring, which between them wait once and release once for each filling."""
        return [
            Ring(buffers, self.full if half == 0 else None, self.free if half == held_longest else None)
            for half, buffers in enumerate((self.buffers[:middle], self.buffers[middle:]))
        ]

    @property
    def stages(self) -> int:
        return self.buffers[0].shape[0]

    def slot(self, count: Array) -> Array:
        return lax.rem(count.astype(jnp.uint32), jnp.uint32(self.stages)).astype(jnp.int32)

    def wait(self, count: Array) -> list[Any]:
        slot = self.slot(count)
        if self.full is not None:
            plgpu.barrier_wait(self.full.at[slot])
        return [buffer.at[slot] for buffer in self.buffers]

    def release(self, count: Array) -> None:
        if self.free is not None:
            plgpu.barrier_arrive(self.free.at[self.slot(count)])


@dataclasses.dataclass(frozen=True)
class Worker:
    """What a multiplying warpgroup has at hand during one task."""

    task: Task
    warpgroup: Array
    group: Any
    mask: Mask
    in_bounds: Array
    row_buffers: Sequence[Any]
    rings: Sequence[Ring]
    count: Array
    """How many blocks of columns went through the rings in earlier tasks."""

    def rows(self, step: Any = 0) -> list[Any]:
        """This warpgroup's rows in shared memory.

        They seem to depend on `step`, or the compiler would keep each of their many descriptors in a
        register for the whole loop, and spill.
        """
        return [buffer.at[self.group + (step >> 30)] for buffer in self.row_buffers]

    def own(self, ref: Any) -> Any:
        return self.task.part(ref, self.mask.row, ROWS)

    def scan(self, body: Callable[[Array, Any], Any], carry: Any = None) -> Any:
        """Folds `body(step, carry)` over the blocks that this warpgroup sees, and lets the others pass."""

        def let_pass(step: Array) -> None:
            for ring in self.rings:
                ring.wait(self.count + step)
            for ring in self.rings:
                ring.release(self.count + step)

        first, stop = self.mask.steps(self.rings[0].buffers[0].shape[1])
        pl.loop(jnp.int32(0), first)(let_pass)
        carry = lax.fori_loop(first, stop, body, carry)
        pl.loop(stop, self.task.blocks)(let_pass)
        return carry

    def store_vector(self, value: Array, ref: Any) -> None:
        pl.when(self.in_bounds)(lambda: self.own(ref).set(value))

    def store(self, *results: tuple[Array, Any, Any]) -> None:
        """Writes each (value, shared buffer to pass through, array in global memory)."""

        @pl.when(self.in_bounds)
        def _() -> None:
            for value, buffer, ref in results:
                buffer[...] = value.astype(buffer.dtype)
                plgpu.commit_smem()
                plgpu.copy_smem_to_gmem(buffer, self.own(ref))
            plgpu.wait_smem_to_gmem(0, wait_read_only=True)


def launch(
    work: Callable[..., None],
    tiles: Tiles,
    sight: Sight,
    *,
    rows: Sequence[Array],
    columns: tuple[list[Array], list[Array]],
    held_longest: int = 0,
    inputs: Sequence[Array] = (),
    outputs: Sequence[jax.ShapeDtypeStruct],
    scratch: Sequence[Any] = (),
) -> Sequence[Array]:
    """Calls `work(worker, *inputs, *outputs, *scratch)` in each multiplying warpgroup, for each task.

    `rows` arrive once a task. Each list in `columns` goes through a ring, and `work` must wait for and
    release every block of both. It waits for the first list first, and releases `held_longest` last.
    """
    tasks, length = sight.tasks(tiles), rows[0].shape[1]
    share = max(1, min(tiles.tasks, tasks // FEWEST_PROGRAMS))
    workers = 2 if tiles.split else tiles.groups
    streams = columns if len(tiles.stages) == 2 else [columns[0] + columns[1]]

    def kernel(operands: Any, *refs: Any) -> None:
        sight_refs, row_refs, column_refs, input_refs = operands
        *output_refs, row_ring, rings, scratch_refs = refs
        warpgroup, first_task = lax.axis_index("warpgroup"), lax.axis_index("program") * share

        def for_each_task(body: Callable[[Task, Array, Array], None]) -> None:
            def step(number: Array, count: Array) -> Array:
                task = sight_refs.task(tiles, first_task + number)
                body(task, number, count)
                return count + task.blocks

            zero = jnp.int32(0)
            if share == 1:
                step(zero, zero)
            else:
                lax.fori_loop(zero, jnp.minimum(share, tasks - first_task), step, zero)

        def first_row(task: Task, group: Any) -> tuple[Array, Array]:
            # A group past the end repeats the last one, and stores nothing.
            row = task.row + group * ROWS
            return jnp.minimum(row, length - ROWS), row < length

        def copy(task: Task, number: Array, count: Array) -> None:
            slot = row_ring.slot(number)
            plgpu.barrier_wait(row_ring.free.at[slot])
            for group in range(tiles.groups):
                for ref, buffer in zip(row_refs, row_ring.buffers, strict=True):
                    source = task.part(ref, first_row(task, group)[0], ROWS)
                    plgpu.copy_gmem_to_smem(source, buffer.at[slot, group], row_ring.full.at[slot])

            @pl.loop(jnp.int32(0), task.blocks)
            def _(step: Array) -> None:
                for ring, sources in zip(rings, column_refs, strict=True):
                    slot = ring.slot(count + step)
                    plgpu.barrier_wait(ring.free.at[slot])
                    if any(len(ref.shape) == 3 for ref in sources):
                        plgpu.commit_smem()  # Ordinary loads read the vectors, and must precede the copy.
                    for ref, buffer in zip(sources, ring.buffers, strict=True):
                        source = task.part(ref, (task.first + step) * tiles.columns, tiles.columns)
                        plgpu.copy_gmem_to_smem(source, buffer.at[slot], ring.full.at[slot])

        def multiply(task: Task, number: Array, count: Array) -> None:
            group = 0 if tiles.split else warpgroup
            row, in_bounds = first_row(task, group)
            mask = Mask(sight_refs, task, row, LAYOUT)
            pair = rings if len(rings) == 2 else rings[0].halves(len(columns[0]), held_longest)
            worker = Worker(task, warpgroup, group, mask, in_bounds, row_ring.wait(number), pair, count)
            work(worker, *input_refs, *output_refs, *scratch_refs)
            row_ring.release(number)

        # Every buffer starts as released, and its last release is awaited, so all waits pair up.
        releases = [ring.free.at[slot] for ring in (row_ring, *rings) for slot in range(ring.stages)]

        @pl.when(warpgroup == workers)
        def _() -> None:
            plgpu.set_max_registers(REGISTERS[workers][1], action="decrease")
            for_each_task(copy)
            for barrier in releases:
                plgpu.barrier_wait(barrier)

        @pl.when(warpgroup < workers)
        def _() -> None:
            for barrier in releases:
                plgpu.barrier_arrive(barrier)
            plgpu.set_max_registers(REGISTERS[workers][0], action="increase")
            for_each_task(multiply)
            plgpu.wait_smem_to_gmem(0)

    def column_buffer(x: Array, stages: int) -> Any:
        if x.ndim == 3:
            return plgpu.SMEM((stages, tiles.columns), x.dtype)
        return matrix_buffer((stages, tiles.columns, x.shape[-1]), x.dtype)

    row_buffers = [matrix_buffer((tiles.row_stages, tiles.groups, ROWS, x.shape[-1]), x.dtype) for x in rows]
    rings = [
        Ring.of([column_buffer(x, stages) for x in arrays], len(arrays), workers)
        for arrays, stages in zip(streams, tiles.stages, strict=True)
    ]
    return kernel_call(
        kernel,
        f"attention_{work.__name__}",
        pl.cdiv(tasks, share),
        outputs,
        (Ring.of(row_buffers, len(rows) * tiles.groups, workers), rings, scratch),
        num_threads=workers + 1,
        thread_name="warpgroup",
    )((sight, rows, streams, inputs))
