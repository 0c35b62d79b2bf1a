"""What the Triton attention kernels share: which block a program owns, and which tiles it visits.

A program owns BLOCK positions of one head and walks over the other side in tiles of STEP. Since
seeing is symmetric, this serves for queries walking over keys and for keys walking over queries.
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def locate(
    head_table: tl.tensor, batch: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This program's row, head, radius and first position. The table has (head, radius) pairs."""
    blocks = tl.cdiv(length, BLOCK)
    program = tl.program_id(0)
    entry = head_table + program // (blocks * batch) * 2
    row = program // blocks % batch
    return row.to(tl.int64), tl.load(entry), tl.load(entry + 1), program % blocks * BLOCK


@triton.jit
def reach(
    start: tl.tensor, stop: tl.tensor, position: tl.tensor, radius: tl.tensor, length: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The half-open range that each position sees. Neither end ever decreases along a row."""
    position = tl.minimum(position, length - 1)
    low = tl.maximum(tl.load(start + position), position - radius)
    high = tl.minimum(tl.load(stop + position), position + radius + 1)
    return low, high


@triton.jit
def plan_walk(
    start: tl.tensor,
    stop: tl.tensor,
    first: tl.tensor,
    radius: tl.tensor,
    length: tl.tensor,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Where the first tile begins, and how many tiles are before the interior, in it and on edges.

    The whole block sees all of an interior tile, so only edge tiles need a mask.
    """
    lowest, all_below = reach(start, stop, first, radius, length)
    all_from, highest = reach(start, stop, first + BLOCK - 1, radius, length)
    origin = lowest // 16 * 16
    before = tl.cdiv(all_from - origin, STEP)
    interior = tl.maximum((all_below - origin) // STEP - before, 0)
    return origin, before, interior, tl.cdiv(highest - origin, STEP) - interior


@triton.jit
def tile_start(
    index: tl.tensor,
    origin: tl.tensor,
    before: tl.tensor,
    interior: tl.tensor,
    STEP: tl.constexpr,
    EDGE: tl.constexpr,
) -> tl.tensor:
    """Where the edge tile, or the interior tile, of this number begins."""
    skipped = tl.where(index < before, 0, interior) if EDGE else before
    return tl.multiple_of(origin + (index + skipped) * STEP, 16)


@triton.jit
def sees(low: tl.tensor, high: tl.tensor, at: tl.tensor, STEP: tl.constexpr) -> tl.tensor:
    """Which positions of the tile at `at` each position of the block sees."""
    column = tl.arange(0, STEP)[None, :]
    return (column >= (low - at)[:, None]) & (column < (high - at)[:, None])


@triton.jit
def _cells(
    x: tl.tensor,
    at: tl.tensor,
    length: tl.tensor,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    RAGGED: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    row = tl.arange(0, ROWS)[:, None]
    channel = tl.arange(0, padded_size(SIZE))[None, :]
    inside = tl.full((ROWS, padded_size(SIZE)), True, tl.int1)
    if RAGGED:
        inside &= row < length - at
    if padded_size(SIZE) != SIZE:
        inside &= channel < SIZE
    return x + at.to(tl.int64) * (HEADS * SIZE) + (row * (HEADS * SIZE) + channel), inside


@triton.jit
def load_rows(
    x: tl.tensor,
    at: tl.tensor,
    length: tl.tensor,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    RAGGED: tl.constexpr = True,
) -> tl.tensor:
    """ROWS positions of the head that `x` points at; only RAGGED ones may pass the row's end."""
    cells, inside = _cells(x, at, length, ROWS, HEADS, SIZE, RAGGED)
    return tl.load(cells, inside, 0.0)


@triton.jit
def store_rows(
    x: tl.tensor, at: tl.tensor, length: tl.tensor, rows: tl.tensor, HEADS: tl.constexpr, SIZE: tl.constexpr
) -> None:
    cells, inside = _cells(x, at, length, rows.shape[0], HEADS, SIZE, True)
    tl.store(cells, rows.to(x.dtype.element_ty), inside)


@triton.jit
def statistics_offset(row: tl.tensor, head: tl.tensor, length: tl.tensor, HEADS: tl.constexpr) -> tl.tensor:
    """Into a (batch, heads, length) array whose rows are padded to 16, so that loads are wide."""
    return (row * HEADS + head) * tl.cdiv(length, 16) * 16


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor = None) -> tl.tensor:
    return tl.dot(a.to(b.dtype), b, total, input_precision="ieee")


@triton.constexpr_function
def padded_size(size: int) -> int:
    """A head's size as the matrix units need it: a power of two, at least 16."""
    return max(16, 1 << (size - 1).bit_length())
