"""Grouped matmuls over rows that are sorted by expert and filled up to whole blocks with zeros.

`block_expert` names the expert of each block of `ROWS` rows, and `used_blocks` says how many
blocks hold tokens. The blocks after those are neither read nor written.
"""

import triton
import triton.language as tl


@triton.jit
def _within(index: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """`index < SIZE`, as a constant that the compiler drops when the blocks fit exactly."""
    return tl.full(index.shape, True, tl.int1) if SIZE // BLOCK * BLOCK == SIZE else index < SIZE


@triton.jit
def _product(
    left: tl.tensor,
    row_mask: tl.tensor,
    right: tl.tensor,
    column_mask: tl.tensor,
    RIGHT_STRIDE: tl.constexpr,
    INNER: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tensor:
    """The product of the rows that begin at `left` and the columns that begin at `right`."""
    total = tl.zeros((left.shape[0], right.shape[0]), tl.float32)
    for start in range(0, INNER, STEP):
        inner = start + tl.arange(0, STEP)
        inside = _within(inner, INNER, STEP)
        a = tl.load(left[:, None] + inner[None, :], row_mask[:, None] & inside[None, :], 0.0)
        b = tl.load(
            right[None, :] + inner[:, None] * RIGHT_STRIDE, inside[:, None] & column_mask[None, :], 0.0
        )
        total = tl.dot(a, b, total, input_precision="ieee")
    return total


@triton.jit
def _halves(block: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The left and right columns. Each thread holds some of both, so no data moves."""
    return tl.split(tl.permute(tl.reshape(block, (block.shape[0], 2, block.shape[1] // 2)), (0, 2, 1)))


@triton.jit
def swiglu(
    x: tl.tensor,
    gate_up: tl.tensor,
    token_of_row: tl.tensor,
    weight_of_row: tl.tensor,
    block_expert: tl.tensor,
    used_blocks: tl.tensor,
    tokens: tl.tensor,
    activated: tl.tensor,
    projected: tl.tensor,
    WIDTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    KEEP: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Gathers the tokens, and writes `weight * silu(gate) * up`; with `KEEP`, gate and up too."""
    HALF: tl.constexpr = COLUMNS // 2
    across: tl.constexpr = (HIDDEN + HALF - 1) // HALF
    block, first = tl.program_id(0) // across, tl.program_id(0) % across * HALF
    row = block * ROWS + tl.arange(0, ROWS)
    # These loads wait together, and not one after another.
    token, weight = tl.load(token_of_row + row), tl.load(weight_of_row + row)[:, None]
    matrix = gate_up + tl.load(block_expert + block).to(tl.int64) * (WIDTH * 2 * HIDDEN)
    if block < tl.load(used_blocks):
        # One wide product gives a block of the gate beside the same block of up.
        both = tl.arange(0, COLUMNS)
        paired = first + both % HALF
        offset = tl.max_contiguous(paired + both // HALF * HIDDEN, HALF)
        gate, up = _halves(
            _product(
                x + token.to(tl.int64) * WIDTH,
                token < tokens,
                matrix + offset,
                _within(paired, HIDDEN, HALF),
                2 * HIDDEN,
                WIDTH,
                STEP,
            )
        )
        column = first + tl.arange(0, HALF)[None, :]
        inside = _within(column, HIDDEN, HALF)
        line = row.to(tl.int64)[:, None] * HIDDEN
        if KEEP:
            tl.store(projected + 2 * line + column, gate, inside)
            tl.store(projected + 2 * line + HIDDEN + column, up, inside)
        tl.store(activated + line + column, weight * gate * tl.sigmoid(gate) * up, inside)


@triton.jit
def _expert_product(
    left: tl.tensor,
    matrices: tl.tensor,
    expert: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    INNER: tl.constexpr,
    OUTER: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tensor:
    matrix = matrices + expert.to(tl.int64) * (INNER * OUTER)
    return _product(
        left + row.to(tl.int64) * INNER,
        tl.full(row.shape, True, tl.int1),
        matrix + column * (INNER if TRANSPOSED else 1),
        _within(column, OUTER, column.shape[0]),
        1 if TRANSPOSED else OUTER,
        INNER,
        STEP,
    )


@triton.jit
def _store_product(
    left: tl.tensor,
    matrices: tl.tensor,
    block_expert: tl.tensor,
    out: tl.tensor,
    block: tl.tensor,
    column: tl.tensor,
    INNER: tl.constexpr,
    OUTER: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    row = block * ROWS + tl.arange(0, ROWS)
    expert = tl.load(block_expert + block)
    total = _expert_product(left, matrices, expert, row, column, INNER, OUTER, TRANSPOSED, STEP)
    target = out + row.to(tl.int64)[:, None] * OUTER + column[None, :]
    tl.store(target, total, _within(column, OUTER, column.shape[0])[None, :])


@triton.jit
def grouped_matmul(
    left: tl.tensor,
    matrices: tl.tensor,
    block_expert: tl.tensor,
    used_blocks: tl.tensor,
    out: tl.tensor,
    INNER: tl.constexpr,
    OUTER: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    WAVE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Each row times its expert's matrix, or that matrix's transpose.

    The card runs `WAVE` tiles at once. A last wave that would leave half of it idle is cut into
    quarters, for which the grid has spare programs.
    """
    across: tl.constexpr = (OUTER + COLUMNS - 1) // COLUMNS
    narrow_across: tl.constexpr = (OUTER + COLUMNS // 4 - 1) // (COLUMNS // 4)
    blocks = tl.load(used_blocks)
    tail = blocks * across % WAVE
    wide_blocks = blocks - tl.where(2 * tail <= WAVE, (tail + across - 1) // across, 0)
    tile = tl.program_id(0)
    if tile < wide_blocks * across:
        wide = tile % across * COLUMNS + tl.arange(0, COLUMNS)
        _store_product(
            left, matrices, block_expert, out, tile // across, wide, INNER, OUTER, TRANSPOSED, ROWS, STEP
        )
    else:
        tile -= wide_blocks * across
        block = wide_blocks + tile // narrow_across
        narrow = tile % narrow_across * (COLUMNS // 4) + tl.arange(0, COLUMNS // 4)
        if block < blocks:
            _store_product(
                left, matrices, block_expert, out, block, narrow, INNER, OUTER, TRANSPOSED, ROWS, STEP
            )


@triton.jit
def _swiglu_slopes(
    d_activated: tl.tensor,
    projected: tl.tensor,
    d_projected: tl.tensor,
    weight: tl.tensor,
    row: tl.tensor,
    first: tl.tensor,
    HIDDEN: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """Writes the gradients of gate and up, and returns these columns' share of the weight's."""
    column = first + tl.arange(0, d_activated.shape[1])[None, :]
    inside = _within(column, HIDDEN, COLUMNS)
    offset = row.to(tl.int64)[:, None] * (2 * HIDDEN) + column
    gate = tl.load(projected + offset, inside, 0.0).to(tl.float32)
    up = tl.load(projected + offset + HIDDEN, inside, 0.0).to(tl.float32)
    d_activated = d_activated.to(tl.float32)
    sigmoid = tl.sigmoid(gate)
    silu = gate * sigmoid
    tl.store(d_projected + offset, weight * d_activated * up * (sigmoid + silu * (1 - sigmoid)), inside)
    tl.store(d_projected + offset + HIDDEN, weight * d_activated * silu, inside)
    return tl.sum(d_activated * silu * up, axis=1)


@triton.jit
def swiglu_gradient(
    d_rows: tl.tensor,
    down: tl.tensor,
    projected: tl.tensor,
    weight_of_row: tl.tensor,
    block_expert: tl.tensor,
    used_blocks: tl.tensor,
    d_projected: tl.tensor,
    d_weight_parts: tl.tensor,
    WIDTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Back through `down` and the SwiGLU. Each block of columns gives a part of the weight's gradient."""
    across: tl.constexpr = (HIDDEN + COLUMNS - 1) // COLUMNS
    block, first = tl.program_id(0) // across, tl.program_id(0) % across * COLUMNS
    expert = tl.load(block_expert + block)
    if block < tl.load(used_blocks):
        row = block * ROWS + tl.arange(0, ROWS)
        column = first + tl.arange(0, COLUMNS)
        total = _expert_product(d_rows, down, expert, row, column, WIDTH, HIDDEN, True, STEP)
        # In 16 bits and by halves this fits 128 registers, so that two programs share a
        # multiprocessor, and one multiplies while the other waits for memory.
        left, right = _halves(total.to(projected.dtype.element_ty))
        weight = tl.load(weight_of_row + row)[:, None]
        part = _swiglu_slopes(left, projected, d_projected, weight, row, first, HIDDEN, COLUMNS)
        part += _swiglu_slopes(
            right, projected, d_projected, weight, row, first + COLUMNS // 2, HIDDEN, COLUMNS
        )
        tl.store(d_weight_parts + row.to(tl.int64) * across + first // COLUMNS, part)


@triton.jit
def matrix_gradient(
    left: tl.tensor,
    right: tl.tensor,
    starts: tl.tensor,
    counts: tl.tensor,
    out: tl.tensor,
    LEFT: tl.constexpr,
    RIGHT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """For each expert, `left.T @ right` over its rows."""
    across: tl.constexpr = (RIGHT + COLUMNS - 1) // COLUMNS
    expert = tl.program_id(1)
    row = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    row_mask = _within(row, LEFT, ROWS)[:, None]
    column_mask = _within(column, RIGHT, COLUMNS)[None, :]
    start = tl.load(starts + expert).to(tl.int64)
    left += start * LEFT
    right += start * RIGHT
    step = tl.arange(0, STEP)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for _ in range(0, tl.load(counts + expert), STEP):
        a = tl.load(left + (step[None, :] * LEFT + row[:, None]), row_mask, 0.0)
        b = tl.load(right + (step[:, None] * RIGHT + column[None, :]), column_mask, 0.0)
        total = tl.dot(a, b, total, input_precision="ieee")
        left += STEP * LEFT
        right += STEP * RIGHT
    target = out + expert.to(tl.int64) * (LEFT * RIGHT) + (row[:, None] * RIGHT + column[None, :])
    tl.store(target, total, row_mask & column_mask)
