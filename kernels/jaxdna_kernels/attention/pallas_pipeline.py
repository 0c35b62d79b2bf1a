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

from jaxdna_kernels.attention.pallas_plan import ROWS, Sight, Task, Tiles
from jaxdna_kernels.attention.pallas_softmax import Mask
from jaxdna_kernels.attention.pallas_support import interpreting

LAYOUT = plgpu.Layout.WGMMA
MULTIPROCESSORS = 132

# Registers a thread for (multiplying, copying) warpgroups, by the number of the former. Together
# they must not exceed what the block starts with, or the request for more never returns.
REGISTERS = {2: (232, 40), 3: (160, 32), 4: (112, 32)}


def matrix_buffer(shape: tuple[int, ...], dtype: Any) -> Any:
    """Shared memory in the arrangement that the tensor cores read."""
    width = min(shape[-1], 64)
    transforms = (plgpu.TilingTransform((8, width)), plgpu.SwizzleTransform(2 * width))
    return plgpu.SMEM(shape, dtype, transforms=transforms)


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

    @property
    def stages(self) -> int:
        return self.buffers[0].shape[0]

    def slot(self, count: Array) -> Array:
        if self.stages & (self.stages - 1) == 0:
            return count & (self.stages - 1)
        return lax.rem(count, jnp.int32(self.stages))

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
    row: Array
    in_bounds: Array
    mask: Mask
    row_buffers: Sequence[Any]
    rings: Sequence[Ring]
    count: Array
    """How many blocks of columns went through the rings in earlier tasks."""
    wait_turn: Callable[[], None]
    pass_turn: Callable[[], None]

    def rows(self, step: Any = 0) -> list[Any]:
        """This warpgroup's rows in shared memory.

        They seem to depend on `step`, or the compiler would keep each of their many descriptors in a
        register for the whole loop, and spill.
        """
        return [buffer.at[self.group + (step >> 30)] for buffer in self.row_buffers]

    def vector(self, ref: Any) -> Any:
        """This warpgroup's part of a (batch, heads, length) array."""
        return ref.at[self.task.batch, self.task.head, pl.ds(self.row, ROWS)]

    def store(self, *results: tuple[Array, Any, Any]) -> None:
        """Writes each (value, shared buffer to pass through, array in global memory)."""

        @pl.when(self.in_bounds)
        def _() -> None:
            for value, buffer, ref in results:
                buffer[...] = value.astype(buffer.dtype)
                plgpu.commit_smem()
                plgpu.copy_smem_to_gmem(buffer, self.task.part(ref, self.row, ROWS))
            plgpu.wait_smem_to_gmem(0, wait_read_only=True)


def launch(
    work: Callable[..., None],
    tiles: Tiles,
    sight: Sight,
    *,
    rows: Sequence[Array],
    columns: Sequence[Sequence[Array]],
    inputs: Sequence[Array] = (),
    outputs: Sequence[jax.ShapeDtypeStruct],
    scratch: Sequence[Any] = (),
) -> Sequence[Array]:
    """Calls `work(worker, *inputs, *outputs, *scratch)` in each multiplying warpgroup, for each task.

    `rows` arrive once a task. Each list in `columns` goes through a ring of its own, and `work` must
    wait for and release every block of it.
    """
    tasks = sight.tasks(tiles)
    workers = 2 if tiles.split else tiles.groups
    programs = min(tasks, MULTIPROCESSORS) if tiles.persistent else tasks
    # Tiles near a sequence's ends are cheap. Stepping by the golden ratio shares them out evenly.
    turn = (round(0.618 * sight.tiles_in_a_row(tiles)) - programs) % sight.tiles_in_a_row(tiles)
    length = rows[0].shape[1]
    registers = (240, 24) if tiles.registers else REGISTERS[workers]

    half = len(columns[0])
    if len(tiles.stages) == 1:
        columns = [[*columns[0], *columns[1]]]

    def kernel(operands: Any, *refs: Any) -> None:
        sight_refs, row_refs, column_refs, input_refs = operands
        *output_refs, row_ring, rings, turns, scratch_refs = refs
        warpgroup, program = lax.axis_index("warpgroup"), lax.axis_index("program")

        def for_each_task(body: Callable[[Task, Array, Array], None]) -> None:
            def step(number: Array, count: Array) -> Array:
                place = program
                if tiles.persistent:
                    turned = lax.rem(program + number * turn, jnp.int32(programs))
                    place = jnp.where(number < tasks // programs, turned, program)
                task = sight_refs.task(tiles, number * programs + place)
                body(task, number, count)
                return count + task.blocks

            if tiles.persistent:
                mine = lax.div(tasks - program + programs - 1, jnp.int32(programs))
                lax.fori_loop(jnp.int32(0), mine, step, jnp.int32(0))
            else:
                step(jnp.int32(0), jnp.int32(0))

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

        def wait_turn() -> None:
            if tiles.turns:
                plgpu.barrier_wait(turns.at[warpgroup])

        def pass_turn() -> None:
            if tiles.turns:
                plgpu.barrier_arrive(turns.at[jnp.where(warpgroup == workers - 1, 0, warpgroup + 1)])

        def multiply(task: Task, number: Array, count: Array) -> None:
            group = 0 if tiles.split else warpgroup
            row, in_bounds = first_row(task, group)
            mask = Mask(sight_refs, task, row, LAYOUT)
            mine = row_ring.wait(number)
            views = rings
            if len(rings) == 1:
                (b, full, free), late = rings[0], work.__name__ == "forward"
                views = [
                    Ring(b[:half], full, None if late else free),
                    Ring(b[half:], None, free if late else None),
                ]
            worker = Worker(
                task, warpgroup, group, row, in_bounds, mask, mine, views, count, wait_turn, pass_turn
            )
            work(worker, *input_refs, *output_refs, *scratch_refs)
            row_ring.release(number)

        # Every buffer starts as released, and its last release is awaited, so all waits pair up.
        releases = [ring.free.at[slot] for ring in (row_ring, *rings) for slot in range(ring.stages)]

        @pl.when(warpgroup == workers)
        def _() -> None:
            plgpu.set_max_registers(registers[1], action="decrease")
            for_each_task(copy)
            for barrier in releases:
                plgpu.barrier_wait(barrier)

        @pl.when(warpgroup < workers)
        def _() -> None:
            for barrier in releases:
                plgpu.barrier_arrive(barrier)
            plgpu.set_max_registers(registers[0], action="increase")
            pl.when(warpgroup == workers - 1)(pass_turn)
            for_each_task(multiply)
            pl.when(warpgroup == 0)(wait_turn)
            plgpu.wait_smem_to_gmem(0)

    def column_buffer(x: Array, stages: int) -> Any:
        if x.ndim == 3:
            return plgpu.SMEM((stages, tiles.columns), x.dtype)
        return matrix_buffer((stages, tiles.columns, x.shape[-1]), x.dtype)

    row_buffers = [matrix_buffer((tiles.row_stages, tiles.groups, ROWS, x.shape[-1]), x.dtype) for x in rows]
    return plgpu.kernel(
        kernel,
        out_type=tuple(outputs),
        scratch_types=(
            Ring.of(row_buffers, len(rows) * tiles.groups, workers),
            [
                Ring.of([column_buffer(x, stages) for x in arrays], len(arrays), workers)
                for arrays, stages in zip(columns, tiles.stages, strict=True)
            ],
            plgpu.Barrier(num_barriers=workers) if tiles.turns else None,
            scratch,
        ),
        grid=(programs,),
        grid_names=("program",),
        num_threads=workers + 1,
        thread_name="warpgroup",
        interpret=plgpu.InterpretGPUParams() if interpreting() else None,
        kernel_name=f"attention_{work.__name__}",
        compiler_params=plgpu.CompilerParams(
            approx_math=True,
            lowering_semantics=plgpu.LoweringSemantics.Lane
            if tiles.lane
            else plgpu.LoweringSemantics.Warpgroup,
            reduction_scratch_bytes=0,
            unsafe_no_auto_barriers=not tiles.auto,
        ),
    )((sight, rows, columns, inputs))
