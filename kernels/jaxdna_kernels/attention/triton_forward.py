"""Flash attention's forward kernel."""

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
def attention_forward(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    head_table: tl.tensor,
    batch: tl.tensor,
    length: tl.tensor,
    out: tl.tensor,
    log_total: tl.tensor,
    HEADS: tl.constexpr,
    KEY: tl.constexpr,
    VALUE: tl.constexpr,
    SCALE: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Writes a block of outputs, and the base-2 logarithm of each softmax's denominator."""
    row, head, radius, first = locate(head_table, batch, length, BLOCK)
    origin_of_head = row * length * HEADS + head
    k += origin_of_head * KEY
    v += origin_of_head * VALUE
    start += row * length
    stop += row * length
    position = first + tl.arange(0, BLOCK)
    queries = load_rows(q + origin_of_head * KEY, first, length, BLOCK, HEADS, KEY)
    low, high = reach(start, stop, position, radius, length)
    origin, before, interior, edges = plan_walk(start, stop, first, radius, length, BLOCK, STEP)

    # A finite peak keeps a query that has seen nothing yet from computing inf - inf.
    peak = tl.full((BLOCK,), -1e30, tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    mixed = tl.zeros((BLOCK, padded_size(VALUE)), tl.float32)
    for EDGE in tl.static_range(1, -1, -1):
        for index in range(edges if EDGE else interior):
            at = tile_start(index, origin, before, interior, STEP, EDGE)
            scores = dot(queries, load_rows(k, at, length, STEP, HEADS, KEY, EDGE).T)
            if EDGE:
                scores = tl.where(sees(low, high, at, STEP), scores, -float("inf"))
            new_peak = tl.maximum(peak, tl.max(scores, 1) * (SCALE * LOG2_E))
            weights = tl.exp2(scores * (SCALE * LOG2_E) - new_peak[:, None])
            shrink = tl.exp2(peak - new_peak)
            total = total * shrink + tl.sum(weights, 1)
            mixed = dot(weights, load_rows(v, at, length, STEP, HEADS, VALUE, EDGE), mixed * shrink[:, None])
            peak = new_peak

    total = tl.where(total > 0, total, 1.0)
    store_rows(out + origin_of_head * VALUE, first, length, mixed * (1 / total)[:, None], HEADS, VALUE)
    log_total += statistics_offset(row, head, length, HEADS)
    tl.store(log_total + position, peak + tl.log2(total), position < length)
