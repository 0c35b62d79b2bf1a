"""Triton helpers for kernels that hold whole rows, as norms do."""

import triton
import triton.language as tl


@triton.jit
def row_cells(
    first: tl.tensor, total: int, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr
) -> tuple:
    """The offsets of `ROWS` rows, and which of them lie inside the array."""
    rows, columns = (first + tl.arange(0, ROWS)).to(tl.int64)[:, None], tl.arange(0, BLOCK)[None, :]
    return rows * WIDTH + columns, (rows < total) & (columns < WIDTH)


@triton.jit
def channels(vector: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """A vector as one row, filled up with zeros."""
    columns = tl.arange(0, BLOCK)[None, :]
    return tl.load(vector + columns, columns < WIDTH, other=0.0)
