"""Attention and its gradients with Ampere's `mma` and `cp.async`, one warpgroup to a tile.

The functions mirror those of `pallas_hopper`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from jaxdna_kernels.attention.pallas_hopper import _like as like
from jaxdna_kernels.attention.pallas_pipeline import matrix_buffer
from jaxdna_kernels.attention.pallas_plan import ROWS, Sight, Task, Tiles
from jaxdna_kernels.attention.pallas_softmax import (
    Mask,
    Softmax,
    filled,
    load_row_vector,
    per_column,
    per_row,
    probabilities,
)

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
    tasks = sight.tasks(tiles)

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
    return plgpu.kernel(
        kernel,
        out_type=tuple(outputs),
        scratch_types=(
            [matrix_buffer((ROWS, x.shape[-1]), x.dtype) for x in rows],
            [matrix_buffer((2, tiles.columns, x.shape[-1]), x.dtype) for x in columns],
        ),
        grid=(tasks,),
        grid_names=("program",),
        kernel_name=f"attention_{work.__name__}",
        compiler_params=plgpu.CompilerParams(
            approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Lane, reduction_scratch_bytes=0
        ),
    )((sight, *joined, inputs))


def forward(q: Array, k: Array, v: Array, sight: Sight, scale: float, tiles: Tiles) -> tuple[Array, Array]:
    batch, length, heads, width = v.shape

    def forward(tile: _Tile, out_ref: Any, log_total_ref: Any) -> None:
        def block(carry: Any, step: Array, key: Any, value: Any) -> Any:
            softmax, out = carry
            scores = _dots(tile.rows[0], key)
            softmax, weights, shrink = tile.mask.apply(lambda x: softmax.update(x, scale), scores, step)
            return softmax, _add_weighted(out * per_row(shrink, out.shape), weights, value)

        softmax, out = tile.scan(block, (Softmax.empty(LAYOUT), _zeros(width)))
        out, tile.own(log_total_ref)[...] = softmax.finish(out)
        tile.own(out_ref)[...] = out.astype(v.dtype)

    outputs = [like(v), jax.ShapeDtypeStruct((batch, heads, length), jnp.float32)]
    out, log_total = _launch(forward, tiles, sight, rows=[q], columns=[k, v], outputs=outputs)
    return out, log_total


def query_gradient(
    q: Array,
    k: Array,
    v: Array,
    d_out: Array,
    log_total: Array,
    offset: Array,
    sight: Sight,
    scale: float,
    tiles: Tiles,
) -> Array:
    def query_gradient(tile: _Tile, log_total_ref: Any, offset_ref: Any, dq_ref: Any) -> None:
        log_total, offset = (
            per_row(load_row_vector(tile.own(ref), LAYOUT), (ROWS, tiles.columns))
            for ref in (log_total_ref, offset_ref)
        )

        def block(dq: Array, step: Array, key: Any, value: Any) -> Array:
            scores = _dots(tile.rows[0], key)
            weights = tile.mask.apply(lambda x: probabilities(x, log_total, scale), scores, step)
            return _add_weighted(dq, weights * (_dots(tile.rows[1], value) + offset), key)

        tile.own(dq_ref)[...] = (tile.scan(block, _zeros(q.shape[-1])) * scale).astype(q.dtype)

    (dq,) = _launch(
        query_gradient,
        tiles,
        sight,
        rows=[q, d_out],
        columns=[k, v],
        inputs=[log_total, offset],
        outputs=[like(q)],
    )
    return dq


def key_gradients(
    q: Array,
    k: Array,
    v: Array,
    d_out: Array,
    log_total: Array,
    offset: Array,
    sight: Sight,
    scale: float,
    tiles: Tiles,
) -> tuple[Array, Array]:
    def gradients(names: str) -> Sequence[Array]:
        def key_gradients(tile: _Tile, log_total_ref: Any, offset_ref: Any, *result_refs: Any) -> None:
            def column_vector(ref: Any, step: Array) -> Array:
                source = tile.task.part(ref, (tile.task.first + step) * tiles.columns, tiles.columns)
                vector = plgpu.load(source, layout=LAYOUT.reduce(0), optimized=False)
                return per_column(vector, (ROWS, tiles.columns))

            def block(totals: dict[str, Array], step: Array, query: Any, d_out: Any) -> dict[str, Array]:
                log_total, scores = column_vector(log_total_ref, step), _dots(tile.rows[0], query)
                weights = tile.mask.apply(lambda x: probabilities(x, log_total, scale), scores, step)
                terms = {"v": (weights, d_out)}
                if "k" in names:
                    d_weights = _dots(tile.rows[1], d_out) + column_vector(offset_ref, step)
                    terms["k"] = weights * d_weights, query
                return {name: _add_weighted(totals[name], *terms[name]) for name in names}

            totals = tile.scan(block, {name: _zeros(k.shape[-1]) for name in names})
            for name, ref in zip(names, result_refs, strict=True):
                tile.own(ref)[...] = (totals[name] * (scale if name == "k" else 1)).astype(k.dtype)

        return _launch(
            key_gradients,
            tiles,
            sight,
            rows=[k, v] if "k" in names else [k],
            columns=[q, d_out],
            inputs=[log_total, offset],
            outputs=[like(k)] * len(names),
        )

    dk, dv = [*gradients("k"), *gradients("v")] if tiles.split else gradients("kv")
    return dk, dv
