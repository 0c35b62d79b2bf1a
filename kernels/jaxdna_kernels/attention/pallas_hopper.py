"""Attention and its gradients with Hopper's asynchronous `wgmma`.

The gradients take two kernels, one over queries and one over keys, so that no two blocks add to the
same element and the result is the same on every run.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from jaxdna_kernels.attention.pallas_pipeline import LAYOUT, Worker, launch, matrix_buffer
from jaxdna_kernels.attention.pallas_plan import ROWS, Sight, Tiles
from jaxdna_kernels.attention.pallas_softmax import (
    Softmax,
    filled,
    load_row_vector,
    per_column,
    per_row,
    probabilities,
)


def _accumulate(body: Callable[[Any], Any], initial: Array, like: Any) -> tuple[Array, Any]:
    """The accumulator's last value, and the result of `body(accumulator)`, which is shaped as `like`."""

    def stateful(refs: Any) -> None:
        jax.tree.map(lambda ref, value: ref.set(value), refs[1], body(refs[0]))

    return pl.run_state(stateful)((plgpu.ACC.init(initial), like))


def _zeros(width: int) -> Array:
    return filled((ROWS, width), 0, LAYOUT)


def _transposed(ref: Any) -> Any:
    return ref.transpose((1, 0))


def _product(a: Any, b: Any, initial: Array, issued: Callable[[], None] = lambda: None) -> Array:
    def body(accumulator: Any) -> None:
        plgpu.wgmma(accumulator, a, b)
        issued()

    return pl.run_state(body)(plgpu.ACC.init(initial))


def _column_vector(ref: Any) -> Array:
    return per_column(plgpu.load(ref, layout=LAYOUT.reduce(0), optimized=False), (ROWS, ref.shape[0]))


def _like(x: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def forward(q: Array, k: Array, v: Array, sight: Sight, scale: float, tiles: Tiles) -> tuple[Array, Array]:
    """The output, and the base-2 logarithm of each query's normaliser."""
    batch, length, heads, width = v.shape

    def forward(worker: Worker, out_ref: Any, log_total_ref: Any) -> None:
        (keys, values), count = worker.rings, worker.count

        def first_scores(step: Any, softmax: Softmax) -> Any:
            (queries,) = worker.rows(step)
            (key,) = keys.wait(count + step)
            worker.wait_turn()
            scores = _product(queries, _transposed(key), _zeros(tiles.columns), worker.pass_turn)
            keys.release(count + step)
            return worker.mask.apply(lambda x: softmax.update(x, scale), scores, step)

        def last_values(step: Any, weights: Array, out: Array) -> Array:
            (value,) = values.wait(count + step)
            out = _product(weights, value, out)
            values.release(count + step)
            return out

        def plain(step: Array, carry: Any) -> Any:
            softmax, out = carry
            softmax, weights, shrink = first_scores(step, softmax)
            return softmax, last_values(step, weights.astype(v.dtype), out * per_row(shrink, out.shape))

        def overlapped(step: Array, carry: Any) -> Any:
            """This block's softmax runs while the tensor cores weigh the last block's values."""
            softmax, weights, out = carry
            (queries,) = worker.rows(step)
            (key,) = keys.wait(count + step)
            (value,) = values.wait(count + step - 1)
            worker.wait_turn()

            def both(out_acc: Any) -> Any:
                def scored(scores_acc: Any) -> Array:
                    plgpu.wgmma(scores_acc, queries, _transposed(key))
                    plgpu.wgmma(out_acc, weights, value)
                    worker.pass_turn()
                    return plgpu.wgmma_accumulator_load(scores_acc, wait_n=1)

                scores = pl.run_scoped(scored, plgpu.ACC((ROWS, tiles.columns)))
                keys.release(count + step)
                return worker.mask.apply(lambda x: softmax.update(x, scale), scores, step)

            out, (softmax, weights, shrink) = _accumulate(
                both, out, (softmax, _zeros(tiles.columns), softmax.peak)
            )
            values.release(count + step - 1)
            return softmax, weights.astype(v.dtype), out * per_row(shrink, out.shape)

        if tiles.overlap:
            softmax, weights, _ = first_scores(0, Softmax.empty(LAYOUT))
            carry = softmax, weights.astype(v.dtype), _zeros(width)
            softmax, weights, out = lax.fori_loop(jnp.int32(1), worker.task.blocks, overlapped, carry)
            out = last_values(worker.task.blocks - 1, weights, out)
        else:
            carry = Softmax.empty(LAYOUT), _zeros(width)
            softmax, out = lax.fori_loop(jnp.int32(0), worker.task.blocks, plain, carry)
        out, log_total = softmax.finish(out)

        @pl.when(worker.in_bounds)
        def _() -> None:
            worker.vector(log_total_ref)[...] = log_total

        worker.store((out, worker.rows()[0], out_ref))

    out, log_total = launch(
        forward,
        tiles,
        sight,
        rows=[q],
        columns=[[k], [v]],
        outputs=[_like(v), jax.ShapeDtypeStruct((batch, heads, length), jnp.float32)],
    )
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
    """`offset` is minus the dot product of each output and its gradient."""
    shape = (ROWS, tiles.columns)

    def query_gradient(worker: Worker, log_total_ref: Any, offset_ref: Any, dq_ref: Any) -> None:
        keys, values = worker.rings
        log_total, offset = (load_row_vector(worker.vector(x), LAYOUT) for x in (log_total_ref, offset_ref))

        def all_blocks(dq: Any) -> Array:
            @pl.loop(jnp.int32(0), worker.task.blocks)
            def _(step: Array) -> None:
                count = worker.count + step
                queries, d_outs = worker.rows(step)
                (key,) = keys.wait(count)
                worker.wait_turn()

                def block(accumulators: Any) -> None:
                    scores_acc, d_weights_acc = accumulators
                    plgpu.wgmma(scores_acc, queries, _transposed(key))
                    (value,) = values.wait(count)
                    plgpu.wgmma(d_weights_acc, d_outs, _transposed(value))
                    worker.pass_turn()
                    scores = plgpu.wgmma_accumulator_load(scores_acc, wait_n=1)
                    weights = worker.mask.apply(
                        lambda x: probabilities(x, per_row(log_total, shape), scale), scores, step
                    )
                    d_weights = d_weights_acc[...]
                    values.release(count)
                    if not tiles.fold:
                        d_weights += per_row(offset, shape)
                    plgpu.wgmma(dq, (weights * d_weights).astype(q.dtype), key)

                initial = per_row(offset, shape) if tiles.fold else _zeros(tiles.columns)
                pl.run_state(block)((plgpu.ACC.init(_zeros(tiles.columns)), plgpu.ACC.init(initial)))
                keys.release(count)

            return dq[...]

        dq = pl.run_scoped(all_blocks, plgpu.ACC((ROWS, q.shape[-1])))
        worker.store((dq * scale, worker.rows()[0], dq_ref))

    (dq,) = launch(
        query_gradient,
        tiles,
        sight,
        rows=[q, d_out],
        columns=[[k], [v]],
        inputs=[log_total, offset],
        outputs=[_like(q)],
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
    """The gradients of keys and values. Scores are transposed here: a row is a key."""

    def key_gradients(worker: Worker, dk_ref: Any, dv_ref: Any) -> None:
        (keys, values), (queries, d_outs) = worker.rows(), worker.rings

        def all_blocks(dk: Any, dv: Any) -> tuple[Array, Array]:
            @pl.loop(jnp.int32(0), worker.task.blocks)
            def _(step: Array) -> None:
                count = worker.count + step
                keys, values = worker.rows(step)
                query, log_total = queries.wait(count)
                d_out, offset = d_outs.wait(count)
                initial = _column_vector(offset) if tiles.fold else _zeros(tiles.columns)
                worker.wait_turn()

                def block(accumulators: Any) -> None:
                    scores_acc, d_weights_acc = accumulators
                    plgpu.wgmma(scores_acc, keys, _transposed(query))
                    plgpu.wgmma(d_weights_acc, values, _transposed(d_out))
                    worker.pass_turn()
                    normaliser = _column_vector(log_total)
                    scores = plgpu.wgmma_accumulator_load(scores_acc, wait_n=1)
                    weights = worker.mask.apply(lambda x: probabilities(x, normaliser, scale), scores, step)
                    if tiles.overlap:
                        plgpu.wgmma(dv, weights.astype(q.dtype), d_out)
                        d_weights = plgpu.wgmma_accumulator_load(d_weights_acc, wait_n=1)
                    else:
                        d_weights = d_weights_acc[...]
                    if not tiles.fold:
                        d_weights += _column_vector(offset)
                    d_scores = (weights * d_weights).astype(q.dtype)
                    plgpu.wgmma(dk, d_scores, query)
                    if not tiles.overlap:
                        plgpu.wgmma(dv, weights.astype(q.dtype), d_out)

                pl.run_state(block)((plgpu.ACC.init(_zeros(tiles.columns)), plgpu.ACC.init(initial)))
                queries.release(count)
                d_outs.release(count)

            return dk[...], dv[...]

        dk, dv = pl.run_scoped(all_blocks, plgpu.ACC(keys.shape), plgpu.ACC(values.shape))
        worker.store((dk * scale, keys, dk_ref), (dv, values, dv_ref))

    def split_key_gradients(worker: Worker, dk_ref: Any, dv_ref: Any, handed: Any, ready: Any) -> None:
        """For heads so wide that one warpgroup's registers hold only one of the two gradients.

        The first warpgroup hands its weights to the second. A slot for them is free again whenever
        the same slot of queries is, since the second warpgroup releases that one last.
        """
        (keys, values), (queries, d_outs) = worker.rows(), worker.rings

        def value_step(step: Array, dv: Array) -> Array:
            count = worker.count + step
            query, log_total = queries.wait(count)
            normaliser = _column_vector(log_total)
            scores = _product(worker.rows(step)[0], _transposed(query), _zeros(tiles.columns))
            weights = worker.mask.apply(lambda x: probabilities(x, normaliser, scale), scores, step)
            weights = weights.astype(q.dtype)
            queries.release(count)

            def hand_over() -> None:
                handed[queries.slot(count)] = weights
                plgpu.barrier_arrive(ready.at[queries.slot(count)])

            if not tiles.overlap:
                hand_over()
            d_out, _ = d_outs.wait(count)
            dv = _product(weights, d_out, dv, hand_over if tiles.overlap else lambda: None)
            d_outs.release(count)
            return dv

        def key_step(step: Array, dk: Array) -> Array:
            count = worker.count + step
            d_out, offset = d_outs.wait(count)
            d_weights = _product(worker.rows(step)[1], _transposed(d_out), _column_vector(offset))
            d_outs.release(count)
            query, _ = queries.wait(count)
            plgpu.barrier_wait(ready.at[queries.slot(count)])
            weights = plgpu.load(handed.at[queries.slot(count)], layout=LAYOUT)
            dk = _product((weights.astype(jnp.float32) * d_weights).astype(q.dtype), query, dk)
            queries.release(count)
            return dk

        # Each result leaves through the buffer that only its own warpgroup reads.
        @pl.when(worker.warpgroup == 0)
        def _() -> None:
            dv = lax.fori_loop(jnp.int32(0), worker.task.blocks, value_step, _zeros(v.shape[-1]))
            worker.store((dv, keys, dv_ref))

        @pl.when(worker.warpgroup == 1)
        def _() -> None:
            dk = lax.fori_loop(jnp.int32(0), worker.task.blocks, key_step, _zeros(k.shape[-1]))
            worker.store((dk * scale, values, dk_ref))

    stages = tiles.stages[0]
    dk, dv = launch(
        split_key_gradients if tiles.split else key_gradients,
        tiles,
        sight,
        rows=[k, v],
        columns=[[q, log_total], [d_out, offset]],
        outputs=[_like(k), _like(v)],
        scratch=[matrix_buffer((stages, ROWS, tiles.columns), q.dtype), plgpu.Barrier(num_barriers=stages)]
        if tiles.split
        else [],
    )
    return dk, dv
