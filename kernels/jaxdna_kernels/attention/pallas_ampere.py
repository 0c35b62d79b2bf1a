"""Attention and its gradients with Ampere's `mma` and `cp.async`, one warpgroup to a tile.

The functions mirror those of `pallas_hopper`.
"""

# Types are also checked against jax 0.10.2, whose Pallas lacks some of what is used here.
# mypy: disable-error-code="attr-defined, call-arg"

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from jaxdna_kernels.attention.pallas_blocks import (
    Mask,
    Softmax,
    filled,
    load_per_column,
    load_row_vector,
    per_row,
)
from jaxdna_kernels.attention.pallas_plan import ROWS, Pass, Sight, Task, Tiles, like, row_vector_like
from jaxdna_kernels.pallas_launch import kernel_call, matrix_buffer

# Both 16-bit types are laid out alike.
LAYOUT = plgpu.Layout.MMA_ACC(jnp.bfloat16)
LEFT = plgpu.Layout.MMA_LHS(jnp.bfloat16)
RIGHT = plgpu.Layout.MMA_RHS(jnp.bfloat16)


def _zeros(width: int) -> Array:
    return filled((ROWS, width), 0, LAYOUT)


def _dots(rows: Any, columns: Any) -> Array:
    """The dot product of each row with each column, both in shared memory."""
    right = plgpu.load(columns.transpose((1, 0)), layout=RIGHT)
    return plgpu.mma(_zeros(columns.shape[0]), plgpu.load(rows, layout=LEFT), right)


def _add_weighted(total: Array, weights: Array, columns: Any) -> Array:
    @plgpu.inline_mgpu(
        arg_types=(LAYOUT,), return_type=plgpu.ShapeDtypeStruct(weights.shape, columns.dtype, layout=LEFT)
    )
    def as_left(_: Any, x: Any) -> Any:
        # A result's registers already lie as a left operand's do, but `layout_cast` does not know it.
        layout = LEFT.to_mgpu()
        registers = x.registers.reshape(layout.registers_shape(x.shape))
        return mgpu.FragmentedArray(_registers=registers, _layout=layout, _is_signed=None)

    return plgpu.mma(total, as_left(weights.astype(columns.dtype)), plgpu.load(columns, layout=RIGHT))


class _Tile(NamedTuple):
    task: Task
    mask: Mask
    rows: Sequence[Any]
    scan: Callable[[Callable[..., Any], Any], Any]
    """`scan(body, carry)` folds `body(carry, step, *columns)` over the task's blocks."""

    def own(self, ref: Any) -> Any:
        return self.task.part(ref, self.task.row, ROWS)

    def store(self, value: Array, ref: Any) -> None:
        # Since jax 0.12, a plain assignment refuses writes of less than a cache line.
        if hasattr(plgpu, "store"):
            plgpu.store(self.own(ref), value.astype(ref.dtype), optimized=False)
        else:
            self.own(ref).set(value.astype(ref.dtype))


def _launch(
    work: Callable[..., None],
    tiles: Tiles,
    sight: Sight,
    *,
    rows: Sequence[Array],
    columns: Sequence[Array],
    inputs: Sequence[Array] = (),
    outputs: Sequence[jax.ShapeDtypeStruct],
) -> Sequence[Array]:
    """Calls `work(tile, *inputs, *outputs)` for each task."""

    def kernel(operands: Any, *refs: Any) -> None:
        sight_refs, row_refs, column_refs, input_refs = operands
        *output_refs, row_buffers, column_buffers = refs
        task = sight_refs.task(tiles, lax.axis_index("program"))

        def fetch(sources: Sequence[Any], buffers: Sequence[Any], start: Array) -> None:
            for ref, buffer in zip(sources, buffers, strict=True):
                height, width = buffer.shape
                source = ref.at[task.batch, pl.ds(start, height), pl.ds(task.head * width, width)]
                plgpu.copy_gmem_to_smem(source, buffer, oob_mode=plgpu.OOBFillMode.PROMISE_IN_BOUNDS)

        def slots(step: Any) -> list[Any]:
            return [buffer.at[step & 1] for buffer in column_buffers]

        def scan(body: Callable[..., Any], carry: Any) -> Any:
            def advance(step: Array, carry: Any) -> Any:
                # All four warps meet here, so they have also finished with the other slot.
                plgpu.wait_gmem_to_smem(0)
                pl.when(step + 1 < task.blocks)(
                    lambda: fetch(column_refs, slots(step + 1), (task.first + step + 1) * tiles.columns)
                )
                return body(carry, step, *slots(step))

            return lax.fori_loop(jnp.int32(0), task.blocks, advance, carry)

        fetch(row_refs, row_buffers, task.row)
        fetch(column_refs, slots(0), task.first * tiles.columns)
        mask = Mask(sight_refs, task, task.row, LAYOUT)
        work(_Tile(task, mask, row_buffers, scan), *input_refs, *output_refs)

    # cp.async cannot index an axis between the two that it copies, so heads and channels are joined.
    joined = jax.tree.map(lambda x: lax.collapse(x, 2), (rows, columns))
    buffers = (
        [matrix_buffer((ROWS, x.shape[-1]), x.dtype) for x in rows],
        [matrix_buffer((2, tiles.columns, x.shape[-1]), x.dtype) for x in columns],
    )
    name = f"attention_{work.__name__}"
    return kernel_call(kernel, name, sight.tasks(tiles), outputs, buffers)((sight, *joined, inputs))


def forward(q: Array, k: Array, v: Array, sight: Sight, scale: float, tiles: Tiles) -> tuple[Array, Array]:
    def forward(tile: _Tile, out_ref: Any, log_total_ref: Any) -> None:
        def block(carry: Any, step: Array, key: Any, value: Any) -> Any:
            softmax, out = carry
            softmax, weights, shrink = tile.mask.update(softmax, _dots(tile.rows[0], key), step, scale)
            return softmax, _add_weighted(out * per_row(shrink, out.shape), weights, value)

        softmax, out = tile.scan(block, (Softmax.empty(LAYOUT), _zeros(v.shape[-1])))
        out, log_total = softmax.finish(out)
        tile.store(out, out_ref)
        tile.own(log_total_ref).set(log_total)

    outputs = like(v), row_vector_like(v)
    out, log_total = _launch(forward, tiles, sight, rows=[q], columns=[k, v], outputs=outputs)
    return out, log_total


def query_gradient(done: Pass, d_out: Array, scale: float, tiles: Tiles) -> tuple[Array, Array]:
    q, offset = done.q, done.offset(d_out)

    def query_gradient(tile: _Tile, log_total_ref: Any, offset_ref: Any, dq_ref: Any) -> None:
        log_total, offset = (
            per_row(load_row_vector(tile.own(ref), LAYOUT), (ROWS, tiles.columns))
            for ref in (log_total_ref, offset_ref)
        )

        def block(dq: Array, step: Array, key: Any, value: Any) -> Array:
            weights = tile.mask.weights(_dots(tile.rows[0], key), step, log_total, scale)
            return _add_weighted(dq, weights * (_dots(tile.rows[1], value) + offset), key)

        tile.store(tile.scan(block, _zeros(q.shape[-1])) * scale, dq_ref)

    (dq,) = _launch(
        query_gradient,
        tiles,
        done.sight,
        rows=[q, d_out],
        columns=[done.k, done.v],
        inputs=[done.log_total, offset],
        outputs=[like(q)],
    )
    return dq, offset


def key_gradients(done: Pass, d_out: Array, offset: Array, scale: float, tiles: Tiles) -> tuple[Array, Array]:
    k = done.k

    def gradients(names: str) -> Sequence[Array]:
        def key_gradients(tile: _Tile, log_total_ref: Any, offset_ref: Any, *result_refs: Any) -> None:
            def per_query(ref: Any, step: Array) -> Array:
                start = (tile.task.first + step) * tiles.columns
                return load_per_column(tile.task.part(ref, start, tiles.columns), LAYOUT)

            def block(totals: dict[str, Array], step: Array, query: Any, d_out: Any) -> dict[str, Array]:
                log_total = per_query(log_total_ref, step)
                weights = tile.mask.weights(_dots(tile.rows[0], query), step, log_total, scale)
                terms = {"v": (weights, d_out)}
                if "k" in names:
                    terms["k"] = weights * (_dots(tile.rows[1], d_out) + per_query(offset_ref, step)), query
                return {name: _add_weighted(totals[name], *terms[name]) for name in names}

            totals = tile.scan(block, {name: _zeros(k.shape[-1]) for name in names})
            for name, ref in zip(names, result_refs, strict=True):
                tile.store(totals[name] * (scale if name == "k" else 1), ref)

        return _launch(
            key_gradients,
            tiles,
            done.sight,
            rows=[k, done.v] if "k" in names else [k],
            columns=[done.q, d_out],
            inputs=[done.log_total, offset],
            outputs=[like(k)] * len(names),
        )

    dk, dv = [*gradients("k"), *gradients("v")] if tiles.split else gradients("kv")
    return dk, dv
