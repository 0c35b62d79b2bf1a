"""Attention and its gradients with Hopper's asynchronous `wgmma`.

The gradients take two kernels, one over queries and one over keys, so that no two blocks add to the
same element and the result is the same on every run.
"""

# Types are also checked against jax 0.10.2, whose Pallas lacks some of what is used here.
# mypy: disable-error-code="attr-defined, call-arg"

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from jaxdna_kernels.attention.pallas_blocks import (
    Softmax,
    filled,
    load_per_column,
    load_row_vector,
    per_row,
)
from jaxdna_kernels.attention.pallas_pipeline import LAYOUT, Worker, launch
from jaxdna_kernels.attention.pallas_plan import ROWS, Pass, Sight, Tiles, like, row_vector_like
from jaxdna_kernels.pallas_launch import matrix_buffer


def _zeros(width: int) -> Array:
    return filled((ROWS, width), 0, LAYOUT)


def _transposed(ref: Any) -> Any:
    return ref.transpose((1, 0))


def _product(a: Any, b: Any, initial: Array, meanwhile: Callable[[], None] = lambda: None) -> Array:
    """`initial + a @ b`."""

    def body(accumulator: Any) -> None:
        plgpu.wgmma(accumulator, a, b)
        meanwhile()

    return pl.run_state(body)(plgpu.ACC.init(initial))


def _with_accumulators(*initial: Array) -> Callable[[Callable[..., None]], Any]:
    """Runs the decorated function on accumulators, then waits for every product."""
    return lambda body: pl.run_state(lambda refs: body(*refs))(tuple(map(plgpu.ACC.init, initial)))


def forward(q: Array, k: Array, v: Array, sight: Sight, scale: float, tiles: Tiles) -> tuple[Array, Array]:
    """The output, and the base-2 logarithm of each query's normaliser."""

    def forward(worker: Worker, out_ref: Any, log_total_ref: Any) -> None:
        (keys, values), count, mask = worker.rings, worker.count, worker.mask

        def weigh(step: Any, softmax: Softmax) -> tuple[Softmax, Array, Array]:
            (key,) = keys.wait(count + step)
            scores = _product(worker.rows(step)[0], _transposed(key), _zeros(tiles.columns))
            keys.release(count + step)
            return mask.update(softmax, scores, step, scale)

        def add_values(step: Any, weights: Array, out: Array) -> Array:
            (value,) = values.wait(count + step)
            out = _product(weights, value, out)
            values.release(count + step)
            return out

        def in_turn(step: Array, carry: Any) -> Any:
            softmax, out = carry
            softmax, weights, shrink = weigh(step, softmax)
            return softmax, add_values(step, weights.astype(v.dtype), out * per_row(shrink, out.shape))

        def overlapped(step: Array, carry: Any) -> Any:
            """This block's softmax runs while the tensor cores add the last block's values."""
            softmax, weights, out = carry
            (key,), (value,) = keys.wait(count + step), values.wait(count + step - 1)

            def both(refs: Any) -> None:
                scores_acc, out_acc, results = refs
                plgpu.wgmma(scores_acc, worker.rows(step)[0], _transposed(key))
                plgpu.wgmma(out_acc, weights, value)
                scores = plgpu.wgmma_accumulator_load(scores_acc, wait_n=1)
                keys.release(count + step)
                jax.tree.map(lambda ref, x: ref.set(x), results, mask.update(softmax, scores, step, scale))

            # `run_state` returns only its state, so the results start as stand-ins of their shapes.
            blank = _zeros(tiles.columns)
            state = plgpu.ACC.init(blank), plgpu.ACC.init(out), (softmax, blank, softmax.peak)
            _, out, (softmax, weights, shrink) = pl.run_state(both)(state)
            values.release(count + step - 1)
            return softmax, weights.astype(v.dtype), out * per_row(shrink, out.shape)

        softmax, out = Softmax.empty(LAYOUT), _zeros(v.shape[-1])
        if tiles.overlap:
            softmax, weights, _ = weigh(0, softmax)
            carry = softmax, weights.astype(v.dtype), out
            softmax, weights, out = lax.fori_loop(jnp.int32(1), worker.task.blocks, overlapped, carry)
            out = add_values(worker.task.blocks - 1, weights, out)
        else:
            softmax, out = worker.scan(in_turn, (softmax, out))
        out, log_total = softmax.finish(out)
        worker.store_vector(log_total, log_total_ref)
        worker.store((out, worker.rows()[0], out_ref))

    outputs = like(v), row_vector_like(v)
    out, log_total = launch(
        forward, tiles, sight, rows=[q], columns=([k], [v]), held_longest=1, outputs=outputs
    )
    return out, log_total


def query_gradient(done: Pass, d_out: Array, scale: float, tiles: Tiles) -> tuple[Array, Array]:
    """The queries' gradient, and `done.offset(d_out)`."""
    q, shape = done.q, (ROWS, tiles.columns)

    def query_gradient(worker: Worker, log_total_ref: Any, offset_ref: Any, dq_ref: Any) -> None:
        keys, values = worker.rings
        log_total = per_row(load_row_vector(worker.own(log_total_ref), LAYOUT), shape)
        if tiles.offsets:
            d_outs, outs = (plgpu.load(x, layout=LAYOUT).astype(jnp.float32) for x in worker.rows()[1:])
            plgpu.commit_smem()  # These loads must precede the next task's copies.
            offset = 0 - (outs * d_outs).sum(axis=1)
            worker.store_vector(offset, offset_ref)
        else:
            offset = load_row_vector(worker.own(offset_ref), LAYOUT)

        def all_blocks(dq: Any) -> Array:
            def block(step: Array, _: None) -> None:
                count, (queries, d_outs, *_outs) = worker.count + step, worker.rows(step)
                (key,) = keys.wait(count)

                @_with_accumulators(_zeros(tiles.columns), per_row(offset, shape))
                def _products(scores_acc: Any, d_weights_acc: Any) -> None:
                    plgpu.wgmma(scores_acc, queries, _transposed(key))
                    (value,) = values.wait(count)
                    plgpu.wgmma(d_weights_acc, d_outs, _transposed(value))
                    scores = plgpu.wgmma_accumulator_load(scores_acc, wait_n=1)
                    d_scores = worker.mask.weights(scores, step, log_total, scale) * d_weights_acc[...]
                    values.release(count)
                    plgpu.wgmma(dq, d_scores.astype(q.dtype), key)

                keys.release(count)

            worker.scan(block)
            return dq[...]

        dq = pl.run_scoped(all_blocks, plgpu.ACC((ROWS, q.shape[-1])))
        worker.store((dq * scale, worker.rows()[0], dq_ref))

    # The offset is the last input or the first output, and so has the same place among the arguments.
    rows, inputs, outputs = [q, d_out], [done.log_total], [like(q)]
    if tiles.offsets:
        rows, outputs = [*rows, done.out], [row_vector_like(q), *outputs]
    else:
        inputs.append(done.offset(d_out))
    columns = [done.k], [done.v]
    results = launch(
        query_gradient, tiles, done.sight, rows=rows, columns=columns, inputs=inputs, outputs=outputs
    )
    *_, offset, dq = *inputs, *results
    return dq, offset


def key_gradients(done: Pass, d_out: Array, offset: Array, scale: float, tiles: Tiles) -> tuple[Array, Array]:
    """The gradients of keys and values. Scores are transposed here: a row is a key."""
    dtype, width = done.k.dtype, done.k.shape[-1]

    def key_gradients(worker: Worker, dk_ref: Any, dv_ref: Any) -> None:
        queries, d_outs = worker.rings

        def all_blocks(dk: Any, dv: Any) -> tuple[Array, Array]:
            def block(step: Array, _: None) -> None:
                count, (keys, values) = worker.count + step, worker.rows(step)
                (query, log_total), (d_out, offset) = queries.wait(count), d_outs.wait(count)

                @_with_accumulators(_zeros(tiles.columns), load_per_column(offset, LAYOUT))
                def _products(scores_acc: Any, d_weights_acc: Any) -> None:
                    plgpu.wgmma(scores_acc, keys, _transposed(query))
                    plgpu.wgmma(d_weights_acc, values, _transposed(d_out))
                    normaliser = load_per_column(log_total, LAYOUT)
                    scores = plgpu.wgmma_accumulator_load(scores_acc, wait_n=1)
                    weights = worker.mask.weights(scores, step, normaliser, scale)
                    plgpu.wgmma(dk, (weights * d_weights_acc[...]).astype(dtype), query)
                    plgpu.wgmma(dv, weights.astype(dtype), d_out)

                queries.release(count)
                d_outs.release(count)

            worker.scan(block)
            return dk[...], dv[...]

        dk, dv = pl.run_scoped(all_blocks, *[plgpu.ACC((ROWS, width))] * 2)
        keys, values = worker.rows()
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
            normaliser = load_per_column(log_total, LAYOUT)
            scores = _product(worker.rows(step)[0], _transposed(query), _zeros(tiles.columns))
            weights = worker.mask.weights(scores, step, normaliser, scale).astype(dtype)
            queries.release(count)

            def hand_over() -> None:
                handed[queries.slot(count)] = weights
                plgpu.barrier_arrive(ready.at[queries.slot(count)])

            d_out, _ = d_outs.wait(count)
            dv = _product(weights, d_out, dv, hand_over)
            d_outs.release(count)
            return dv

        def key_step(step: Array, dk: Array) -> Array:
            count = worker.count + step
            d_out, offset = d_outs.wait(count)
            d_weights = _product(worker.rows(step)[1], _transposed(d_out), load_per_column(offset, LAYOUT))
            d_outs.release(count)
            query, _ = queries.wait(count)
            plgpu.barrier_wait(ready.at[queries.slot(count)])
            weights = plgpu.load(handed.at[queries.slot(count)], layout=LAYOUT)
            dk = _product((weights.astype(jnp.float32) * d_weights).astype(dtype), query, dk)
            queries.release(count)
            return dk

        # Each result leaves through the buffer that only its own warpgroup reads.
        @pl.when(worker.warpgroup == 0)
        def _() -> None:
            worker.store((worker.scan(value_step, _zeros(width)), keys, dv_ref))

        @pl.when(worker.warpgroup == 1)
        def _() -> None:
            worker.store((worker.scan(key_step, _zeros(width)) * scale, values, dk_ref))

    stages = tiles.stages[0]
    hand_over = matrix_buffer((stages, ROWS, tiles.columns), dtype), plgpu.Barrier(num_barriers=stages)
    dk, dv = launch(
        split_key_gradients if tiles.split else key_gradients,
        tiles,
        done.sight,
        rows=[done.k, done.v],
        columns=([done.q, done.log_total], [d_out, offset]),
        outputs=[like(done.k), like(done.v)],
        scratch=hand_over if tiles.split else (),
    )
    return dk, dv
