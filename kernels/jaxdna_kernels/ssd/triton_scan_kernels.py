"""The Triton source of the chunked scan; `triton_scan` explains the terms and launches it.

A lane is one row of the batch in one direction, with the forward lanes first. Per-position
factors are (lanes, chunks, heads, CHUNK), and states are (lanes, chunks, heads, P, N).
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, accumulator: tl.tensor = None) -> tl.tensor:
    return tl.dot(a.to(b.dtype), b, accumulator, input_precision="ieee")


@triton.jit
def _load_rows(
    array: tl.tensor, rows: tl.tensor, valid: tl.tensor, STRIDE: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    return tl.load(array + rows[:, None] * STRIDE + tl.arange(0, WIDTH)[None, :], valid[:, None], other=0.0)


@triton.jit
def _store_rows(
    array: tl.tensor, rows: tl.tensor, valid: tl.tensor, values: tl.tensor, STRIDE: tl.constexpr
) -> None:
    tl.store(array + rows[:, None] * STRIDE + tl.arange(0, values.shape[1])[None, :], values, valid[:, None])


@triton.jit
def _sliced_dots(
    left: tl.tensor, left_rows: tl.tensor, left_valid: tl.tensor,
    right: tl.tensor, right_rows: tl.tensor, right_valid: tl.tensor, N: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Each left row times each right one. Whole rows would spill, as IEEE dots keep them in registers."""
    total = tl.zeros((left_rows.shape[0], right_rows.shape[0]), tl.float32)
    for start in range(0, N, 16):
        right_tile = _load_rows(right + start, right_rows, right_valid, N, 16)
        total = _dot(_load_rows(left + start, left_rows, left_valid, N, 16), tl.trans(right_tile), total)
    return total


@triton.jit
def _locate(block: tl.tensor, batch: int, length: int, CHUNK: tl.constexpr) -> tuple:
    """For a (lane, chunk) pair: its direction, its first row, its rows, and where its runs are."""
    chunks = tl.cdiv(length, CHUNK)
    lane, start = block // chunks, block % chunks * CHUNK
    return lane // batch, lane.to(tl.int64) * length + start, length - start, block % (batch * chunks) * CHUNK


@triton.jit
def _reaches(
    sources: tl.tensor,
    source_runs: tl.tensor,
    targets: tl.tensor,
    target_runs: tl.tensor,
    rightward: tl.tensor,
) -> tl.tensor:
    """(targets, sources): whether the scan carries a source to a target."""
    distance = (targets[:, None] - sources[None, :]) * tl.where(rightward, 1, -1)
    return (distance >= 0) & (target_runs[:, None] == source_runs[None, :])


@triton.jit
def _pair_weights(row_terms: tl.tensor, column_terms: tl.tensor) -> tl.tensor:
    exponents = (row_terms * LOG2_E)[:, None] + (column_terms * LOG2_E)[None, :]
    # Only pairs in the wrong order reach the cap. It keeps them finite until a zero removes them.
    return tl.exp2(tl.minimum(exponents, 40.0))


@triton.jit
def chunk_states(
    x: tl.tensor, b: tl.tensor, leaving: tl.tensor, carry: tl.tensor, span_states: tl.tensor,
    batch: int, length: int, span: int,
    states: tl.tensor,
    HEADS: tl.constexpr, P: tl.constexpr, N: tl.constexpr, CHUNK: tl.constexpr,
    TRANSPOSED: tl.constexpr, SUMMARISE: tl.constexpr, RESUME: tl.constexpr,
) -> None:  # fmt: skip
    """Walks a span of chunks with one head's state in registers.

    Stores the state that enters each chunk or, with SUMMARISE, the one that leaves the span.
    """
    chunks = tl.cdiv(length, CHUNK)
    spans = tl.cdiv(chunks, span)
    head, lane_span = tl.program_id(0) % HEADS, tl.program_id(0) // HEADS
    lane, first = lane_span // spans, lane_span % spans * span
    count = tl.minimum(span, chunks - first)
    rightward = (lane < batch) != TRANSPOSED
    rows = tl.arange(0, CHUNK)
    cells = tl.arange(0, P)[:, None] * N + tl.arange(0, N)[None, :]
    own = tl.program_id(0).to(tl.int64) * (P * N)

    state = tl.load(span_states + own + cells) if RESUME else tl.zeros((P, N), tl.float32)
    for step in range(count):
        chunk = first + tl.where(rightward, step, count - 1 - step)
        slot = (lane.to(tl.int64) * chunks + chunk) * HEADS + head
        origin = lane.to(tl.int64) * length + chunk * CHUNK
        inside = rows < length - chunk * CHUNK
        x_tile = _load_rows(x + origin * (HEADS * P) + head * P, rows, inside, HEADS * P, P)
        b_tile = _load_rows(b + origin * N, rows, inside, N, N)
        weights = tl.load(leaving + slot * CHUNK + rows)
        if not SUMMARISE:
            tl.store(states + slot * (P * N) + cells, state)
        state = _dot(tl.trans(x_tile) * weights[None, :], b_tile, state * tl.load(carry + slot))
    if SUMMARISE:
        tl.store(states + own + cells, state)


@triton.jit
def chunk_outputs(
    x: tl.tensor, b: tl.tensor, c: tl.tensor, skip: tl.tensor, states: tl.tensor,
    row_terms: tl.tensor, column_terms: tl.tensor, entering: tl.tensor, runs: tl.tensor,
    batch: int, length: int,
    y: tl.tensor,
    HEADS: tl.constexpr, P: tl.constexpr, N: tl.constexpr, CHUNK: tl.constexpr,
    TRANSPOSED: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Outputs of ROWS positions for all heads, which share one masked product of c and b."""
    block, part = tl.program_id(0) // (CHUNK // ROWS), tl.program_id(0) % (CHUNK // ROWS)
    direction, origin, remaining, run_offset = _locate(block, batch, length, CHUNK)
    rows, columns = part * ROWS + tl.arange(0, ROWS), tl.arange(0, CHUNK)
    row_runs, column_runs = tl.load(runs + run_offset + rows), tl.load(runs + run_offset + columns)
    c_tile = _load_rows(c + origin * N, rows, row_runs >= 0, N, N)
    b_tile = _load_rows(b + origin * N, columns, column_runs >= 0, N, N)
    reaches = _reaches(columns, column_runs, rows, row_runs, (direction == 0) != TRANSPOSED)
    scores = tl.where(reaches, _dot(c_tile, tl.trans(b_tile)), 0.0)

    x, y = x + origin * (HEADS * P), y + origin * (HEADS * P)
    cells = tl.arange(0, P)[:, None] * N + tl.arange(0, N)[None, :]
    for head in range(HEADS):
        slot = block.to(tl.int64) * HEADS + head
        state = tl.load(states + slot * (P * N) + cells)
        x_tile = _load_rows(x + head * P, columns, column_runs >= 0, HEADS * P, P)
        own = x_tile if ROWS == CHUNK else _load_rows(x + head * P, rows, row_runs >= 0, HEADS * P, P)
        weights = _pair_weights(
            tl.load(row_terms + slot * CHUNK + rows), tl.load(column_terms + slot * CHUNK + columns)
        )
        if state.dtype == tl.float32:
            channels = tl.arange(0, P)
            result = _sliced_dots(
                c + origin * N, rows, row_runs >= 0, states + slot * (P * N), channels, channels >= 0, N
            )
        else:
            result = _dot(c_tile, tl.trans(state))
        result *= tl.load(entering + slot * CHUNK + rows)[:, None]
        result += own * tl.load(skip + direction * HEADS + head)
        result = _dot(scores * weights, x_tile, result)
        _store_rows(y + head * P, rows, rows < remaining, result, HEADS * P)


@triton.jit
def pair_gradients(
    x: tl.tensor, dy: tl.tensor, b: tl.tensor, c: tl.tensor,
    target_terms: tl.tensor, source_terms: tl.tensor, runs: tl.tensor,
    batch: int, length: int,
    d_scores: tl.tensor, d_target_terms: tl.tensor, d_source_terms: tl.tensor, d_skip: tl.tensor,
    HEADS: tl.constexpr, P: tl.constexpr, N: tl.constexpr, CHUNK: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Gradients through a ROWS x ROWS tile of a chunk's pairs. The terms' are partial sums."""
    PARTS: tl.constexpr = CHUNK // ROWS
    block, tile = tl.program_id(0) // (PARTS * PARTS), tl.program_id(0) % (PARTS * PARTS)
    direction, origin, _, run_offset = _locate(block, batch, length, CHUNK)
    row_part, column_part = tile // PARTS, tile % PARTS
    rows, columns = row_part * ROWS + tl.arange(0, ROWS), column_part * ROWS + tl.arange(0, ROWS)
    first_slot = block.to(tl.int64) * HEADS
    d_target_terms += first_slot * (PARTS * CHUNK) + column_part * CHUNK
    d_source_terms += first_slot * (PARTS * CHUNK) + row_part * CHUNK

    total = tl.zeros((ROWS, ROWS), tl.float32)
    if tl.where(direction == 0, row_part < column_part, row_part > column_part):
        for head in range(HEADS):
            tl.store(d_target_terms + head * (PARTS * CHUNK) + rows, 0.0)
            tl.store(d_source_terms + head * (PARTS * CHUNK) + columns, 0.0)
    else:
        row_runs, column_runs = tl.load(runs + run_offset + rows), tl.load(runs + run_offset + columns)
        c_tile = _load_rows(c + origin * N, rows, row_runs >= 0, N, N)
        b_tile = _load_rows(b + origin * N, columns, column_runs >= 0, N, N)
        reaches = _reaches(columns, column_runs, rows, row_runs, direction == 0)
        scores = tl.where(reaches, _dot(c_tile, tl.trans(b_tile)), 0.0)
        for head in range(HEADS):
            slot = first_slot + head
            dy_tile = _load_rows(dy + origin * (HEADS * P) + head * P, rows, row_runs >= 0, HEADS * P, P)
            x_tile = _load_rows(x + origin * (HEADS * P) + head * P, columns, column_runs >= 0, HEADS * P, P)
            products = _dot(dy_tile, tl.trans(x_tile))
            diagonal = tl.sum(tl.where(rows[:, None] == columns[None, :], products, 0.0), 1)
            tl.store(d_skip + slot * CHUNK + rows, diagonal, row_part == column_part)
            products *= _pair_weights(
                tl.load(target_terms + slot * CHUNK + rows), tl.load(source_terms + slot * CHUNK + columns)
            )
            total += products
            products *= scores
            tl.store(d_target_terms + head * (PARTS * CHUNK) + rows, tl.sum(products, 1))
            tl.store(d_source_terms + head * (PARTS * CHUNK) + columns, tl.sum(products, 0))
        total = tl.where(reaches, total, 0.0)
    tl.store(
        d_scores + block.to(tl.int64) * (CHUNK * CHUNK) + rows[:, None] * CHUNK + columns[None, :], total
    )


@triton.jit
def projection_gradients(
    dy: tl.tensor, b: tl.tensor, c: tl.tensor, states: tl.tensor, entering: tl.tensor,
    d_scores: tl.tensor, runs: tl.tensor,
    batch: int, length: int,
    dc: tl.tensor, d_entering: tl.tensor,
    HEADS: tl.constexpr, P: tl.constexpr, N: tl.constexpr, CHUNK: tl.constexpr,
    TRANSPOSED: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """The gradient of c at ROWS positions, summed over the heads in registers."""
    block, part = tl.program_id(0) // (CHUNK // ROWS), tl.program_id(0) % (CHUNK // ROWS)
    _, origin, remaining, run_offset = _locate(block, batch, length, CHUNK)
    rows, columns = part * ROWS + tl.arange(0, ROWS), tl.arange(0, CHUNK)
    valid = tl.load(runs + run_offset + rows) >= 0
    pairs = (
        rows[:, None] + columns[None, :] * CHUNK if TRANSPOSED else rows[:, None] * CHUNK + columns[None, :]
    )
    b_tile = _load_rows(b + origin * N, columns, tl.load(runs + run_offset + columns) >= 0, N, N)
    total = _dot(tl.load(d_scores + block.to(tl.int64) * (CHUNK * CHUNK) + pairs), b_tile)

    c_tile = _load_rows(c + origin * N, rows, valid, N, N)
    cells = tl.arange(0, P)[:, None] * N + tl.arange(0, N)[None, :]
    for head in range(HEADS):
        slot = block.to(tl.int64) * HEADS + head
        dy_tile = _load_rows(dy + origin * (HEADS * P) + head * P, rows, valid, HEADS * P, P)
        product = _dot(dy_tile, tl.load(states + slot * (P * N) + cells))
        total += product * tl.load(entering + slot * CHUNK + rows)[:, None]
        tl.store(d_entering + slot * CHUNK + rows, tl.sum(product * c_tile, 1))
    _store_rows(dc + origin * N, rows, rows < remaining, total, N)
