"""Flash attention's backward kernels.

Each gradient is summed by the one program that owns it. That costs two more products than adding
to dq atomically, and gives the same bits on every run.
"""

import triton
import triton.language as tl

from jaxdna_kernels.attention.triton_blocks import (
    LOG2_E,
    dot,
    load_rows,
    locate,
    padded_size,
    plan_walk,
    reach,
    sees,
    statistics_offset,
    store_rows,
    tile_start,
)


@triton.jit
def attention_query_gradient(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    d_out: tl.tensor,
    log_total: tl.tensor,
    out: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    head_table: tl.tensor,
    batch: tl.tensor,
    length: tl.tensor,
    dq: tl.tensor,
    pairs: tl.tensor,
    HEADS: tl.constexpr,
    KEY: tl.constexpr,
    VALUE: tl.constexpr,
    SCALE: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Writes a block of dq, and the pair that the keys' kernel needs of each query.

    A pair is `log_total` and the weighted mean of the gradients of the query's weights.
    """
    row, head, radius, first = locate(head_table, batch, length, BLOCK)
    origin_of_head = row * length * HEADS + head
    k += origin_of_head * KEY
    v += origin_of_head * VALUE
    start += row * length
    stop += row * length
    position = first + tl.arange(0, BLOCK)
    statistic = statistics_offset(row, head, length, HEADS) + position
    queries = load_rows(q + origin_of_head * KEY, first, length, BLOCK, HEADS, KEY)
    d_outs = load_rows(d_out + origin_of_head * VALUE, first, length, BLOCK, HEADS, VALUE)
    outs = load_rows(out + origin_of_head * VALUE, first, length, BLOCK, HEADS, VALUE)
    log_totals = tl.load(log_total + statistic, position < length, 0.0)
    low, high = reach(start, stop, position, radius, length)
    origin, before, interior, edges = plan_walk(start, stop, first, radius, length, BLOCK, STEP)
    means = tl.sum(outs.to(tl.float32) * d_outs.to(tl.float32), 1)
    pair = 2 * statistic[:, None] + tl.arange(0, 2)[None, :]
    tl.store(pairs + pair, tl.join(log_totals, means), position[:, None] < length)

    d_queries = tl.zeros((BLOCK, padded_size(KEY)), tl.float32)
    for EDGE in tl.static_range(1, -1, -1):
        for index in range(edges if EDGE else interior):
            at = tile_start(index, origin, before, interior, STEP, EDGE)
            keys = load_rows(k, at, length, STEP, HEADS, KEY, EDGE)
            values = load_rows(v, at, length, STEP, HEADS, VALUE, EDGE)
            scores = dot(queries, keys.T)
            d_weights = dot(d_outs, values.T)
            weights = tl.exp2(scores * (SCALE * LOG2_E) - log_totals[:, None])
            if EDGE:
                weights = tl.where(sees(low, high, at, STEP), weights, 0.0)
            d_queries = dot(weights * (d_weights - means[:, None]), keys, d_queries)
    store_rows(dq + origin_of_head * KEY, first, length, d_queries * SCALE, HEADS, KEY)


@triton.jit
def attention_key_value_gradients(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    d_out: tl.tensor,
    pairs: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    head_table: tl.tensor,
    batch: tl.tensor,
    length: tl.tensor,
    dk: tl.tensor,
    dv: tl.tensor,
    HEADS: tl.constexpr,
    KEY: tl.constexpr,
    VALUE: tl.constexpr,
    SCALE: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
    WRITE_DK: tl.constexpr,
    WRITE_DV: tl.constexpr,
) -> None:
    """Writes a block of dk, of dv or of both. Scores here are (key, query)."""
    row, head, radius, first = locate(head_table, batch, length, BLOCK)
    origin_of_head = row * length * HEADS + head
    q += origin_of_head * KEY
    d_out += origin_of_head * VALUE
    pairs += 2 * statistics_offset(row, head, length, HEADS)
    start += row * length
    stop += row * length
    keys = load_rows(k + origin_of_head * KEY, first, length, BLOCK, HEADS, KEY)
    values = load_rows(v + origin_of_head * VALUE, first, length, BLOCK, HEADS, VALUE)
    low, high = reach(start, stop, first + tl.arange(0, BLOCK), radius, length)
    origin, before, interior, edges = plan_walk(start, stop, first, radius, length, BLOCK, STEP)

    d_keys = tl.zeros((BLOCK, padded_size(KEY)), tl.float32)
    d_values = tl.zeros((BLOCK, padded_size(VALUE)), tl.float32)
    for EDGE in tl.static_range(1, -1, -1):
        for index in range(edges if EDGE else interior):
            at = tile_start(index, origin, before, interior, STEP, EDGE)
            queries = load_rows(q, at, length, STEP, HEADS, KEY, EDGE)
            d_outs = load_rows(d_out, at, length, STEP, HEADS, VALUE, EDGE)
            number = tl.arange(0, 2 * STEP)
            inside = number < 2 * (length - at) if EDGE else tl.full((2 * STEP,), True, tl.int1)
            log_totals, means = tl.load(pairs + 2 * at + number, inside, 0.0).reshape(STEP, 2).split()
            scores = dot(keys, queries.T)
            d_weights = dot(values, d_outs.T)
            weights = tl.exp2(scores * (SCALE * LOG2_E) - log_totals[None, :])
            if EDGE:
                weights = tl.where(sees(low, high, at, STEP), weights, 0.0)
            if WRITE_DV:
                d_values = dot(weights, d_outs, d_values)
            if WRITE_DK:
                d_keys = dot(weights * (d_weights - means[None, :]), queries, d_keys)
    if WRITE_DK:
        store_rows(dk + origin_of_head * KEY, first, length, d_keys * SCALE, HEADS, KEY)
    if WRITE_DV:
        store_rows(dv + origin_of_head * VALUE, first, length, d_values, HEADS, VALUE)
