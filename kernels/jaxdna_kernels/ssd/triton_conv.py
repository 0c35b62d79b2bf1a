"""Both directions' depthwise convolution and SiLU in Triton, from one read of the input.

Each strip of the flattened batch slides a window x0..x3 through its positions, in registers. The
forward direction's output at x3 and the reverse direction's at x0 need just that window.
"""

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array

from jaxdna_kernels.ssd.tiles import tiles
from jaxdna_kernels.triton_launch import launch

TAPS = 4
SHORTEST_STRIP = 32


@triton.jit
def _load_group(
    array: tl.tensor,
    first: tl.tensor,
    columns: tl.tensor,
    total: int,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
) -> tuple:
    """Several rows at once, since Triton does not pipeline a loop that slides a window."""
    group = ()  # type: tuple
    for k in tl.static_range(GROUP):
        inside = (first + k >= 0) & (first + k < total) & (columns < WIDTH)
        group += (tl.load(array + (first + k) * WIDTH + columns, inside, other=0.0),)
    return group


@triton.jit
def _load_group_runs(runs: tl.tensor, first: tl.tensor, total: int, GROUP: tl.constexpr) -> tuple:
    group = ()  # type: tuple
    for k in tl.static_range(GROUP):
        group += (tl.load(runs + first + k, (first + k >= 0) & (first + k < total), other=-1),)
    return group


@triton.jit
def _slide(window: tl.tuple, newest: tl.tensor) -> tuple:
    return window[1], window[2], window[3], newest


@triton.jit
def _load_filter(filters: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tuple:
    """Four taps, from the furthest to the current position, and the bias."""
    taps, inside = filters + columns, columns < WIDTH
    return (
        tl.load(taps, inside, other=0.0),
        tl.load(taps + WIDTH, inside, other=0.0),
        tl.load(taps + 2 * WIDTH, inside, other=0.0),
        tl.load(taps + 3 * WIDTH, inside, other=0.0),
        tl.load(taps + 4 * WIDTH, inside, other=0.0),
    )


@triton.jit
def _apply(taps: tl.tuple, x: tl.tuple, runs: tl.tuple) -> tl.tensor:
    """The filter's output at the window's last position, from those that are in its run."""
    total = taps[4] + taps[3] * x[3]
    for k in tl.static_range(3):
        total += taps[k] * tl.where(runs[k] == runs[3], x[k], 0.0)
    return total


@triton.jit
def _reversed(window: tl.tuple) -> tuple:
    return window[3], window[2], window[1], window[0]


@triton.jit
def _start(
    x: tl.tensor, runs: tl.tensor, total: int, steps: int,
    WIDTH: tl.constexpr, STRIPS: tl.constexpr, CHANNELS: tl.constexpr,
) -> tuple:  # fmt: skip
    """This program's channels, its strips' first rows, and the windows just before those."""
    blocks: tl.constexpr = (WIDTH + CHANNELS - 1) // CHANNELS
    columns = (tl.program_id(0) % blocks * CHANNELS + tl.arange(0, CHANNELS))[None, :]
    first = ((tl.program_id(0) // blocks * STRIPS + tl.arange(0, STRIPS)).to(tl.int64) * steps)[:, None]
    rows = _load_group(x, first - 4, columns, total, WIDTH, 4)
    window = rows[0].to(tl.float32), rows[1].to(tl.float32), rows[2].to(tl.float32), rows[3].to(tl.float32)
    return columns, first, window, _load_group_runs(runs, first - 4, total, 4)


@triton.jit
def _store(
    array: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    wanted: tl.tensor,
    values: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    tl.store(array + rows * WIDTH + columns, values, wanted & (columns < WIDTH))


@triton.jit
def _silu(total: tl.tensor, run: tl.tensor) -> tl.tensor:
    return tl.where(run >= 0, tl.fdiv(total, 1 + tl.exp(-total)), 0.0)


@triton.jit
def convolve(
    x: tl.tensor, filters: tl.tensor, runs: tl.tensor, total: int, steps: int, y: tl.tensor,
    WIDTH: tl.constexpr, STRIPS: tl.constexpr, CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:  # fmt: skip
    columns, first, window, window_runs = _start(x, runs, total, steps, WIDTH, STRIPS, CHANNELS)
    forward, reverse = (
        _load_filter(filters, columns, WIDTH),
        _load_filter(filters + 5 * WIDTH, columns, WIDTH),
    )
    for step in range(0, steps, GROUP):
        inputs = _load_group(x, first + step, columns, total, WIDTH, GROUP)
        input_runs = _load_group_runs(runs, first + step, total, GROUP)
        for k in tl.static_range(GROUP):
            rows = first + step + k
            window, window_runs = _slide(window, inputs[k].to(tl.float32)), _slide(window_runs, input_runs[k])
            ahead = _silu(_apply(forward, window, window_runs), window_runs[3])
            behind = _silu(_apply(reverse, _reversed(window), _reversed(window_runs)), window_runs[0])
            _store(y, rows, columns, rows < total, ahead, WIDTH)
            _store(y, rows - 3 + total, columns, (rows >= 3) & (rows - 3 < total), behind, WIDTH)


@triton.jit
def _pull_back(
    taps: tl.tuple,
    x: tl.tuple,
    runs: tl.tuple,
    dy: tl.tensor,
    dx: tl.tuple,
    d_taps: tl.tuple,
    counted: tl.tensor,
) -> tuple:
    """Adds one output's share to the gradients of the window and, if `counted`, of the filter."""
    total = _apply(taps, x, runs)
    sigmoid = tl.fdiv(1.0, 1 + tl.exp(-total))
    d3 = tl.where(runs[3] >= 0, dy.to(tl.float32) * sigmoid * (1 + total * (1 - sigmoid)), 0.0)
    d0 = tl.where(runs[0] == runs[3], d3, 0.0)
    d1 = tl.where(runs[1] == runs[3], d3, 0.0)
    d2 = tl.where(runs[2] == runs[3], d3, 0.0)
    dx = dx[0] + taps[0] * d0, dx[1] + taps[1] * d1, dx[2] + taps[2] * d2, dx[3] + taps[3] * d3
    if counted:
        d_taps = (
            d_taps[0] + x[0] * d0, d_taps[1] + x[1] * d1, d_taps[2] + x[2] * d2, d_taps[3] + x[3] * d3,
            d_taps[4] + d3,
        )  # fmt: skip
    return dx, d_taps


@triton.jit
def convolve_backward(
    x: tl.tensor, filters: tl.tensor, runs: tl.tensor, dy: tl.tensor, total: int, steps: int,
    dx: tl.tensor, d_filters: tl.tensor,
    WIDTH: tl.constexpr, STRIPS: tl.constexpr, CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:  # fmt: skip
    columns, first, window, window_runs = _start(x, runs, total, steps, WIDTH, STRIPS, CHANNELS)
    forward, reverse = (
        _load_filter(filters, columns, WIDTH),
        _load_filter(filters + 5 * WIDTH, columns, WIDTH),
    )
    zero = tl.zeros((STRIPS, CHANNELS), tl.float32)
    pending = zero, zero, zero, zero
    d_forward, d_reverse = (zero, zero, zero, zero, zero), (zero, zero, zero, zero, zero)
    dy_reverse = dy + tl.cast(total, tl.int64) * WIDTH
    # A position's gradient is whole once it leaves the window, three steps after it came.
    for step in range(0, steps + 3, GROUP):
        inputs = _load_group(x, first + step, columns, total, WIDTH, GROUP)
        input_runs = _load_group_runs(runs, first + step, total, GROUP)
        ahead = _load_group(dy, first + step, columns, total, WIDTH, GROUP)
        behind = _load_group(dy_reverse, first + step - 3, columns, total, WIDTH, GROUP)
        for k in tl.static_range(GROUP):
            window, window_runs = _slide(window, inputs[k].to(tl.float32)), _slide(window_runs, input_runs[k])
            pending, d_forward = _pull_back(
                forward, window, window_runs, ahead[k], _slide(pending, zero), d_forward, step < steps
            )
            pending, d_reverse = _pull_back(
                reverse, _reversed(window), _reversed(window_runs), behind[k], _reversed(pending), d_reverse,
                step < steps,
            )  # fmt: skip
            pending, done = _reversed(pending), step + k - 3
            _store(
                dx,
                first + done,
                columns,
                (first + done < total) & (done >= 0) & (done < steps),
                pending[0],
                WIDTH,
            )

    d_filters += tl.program_id(0) // ((WIDTH + CHANNELS - 1) // CHANNELS) * (10 * WIDTH) + columns
    for k in tl.static_range(5):
        tl.store(d_filters + k * WIDTH, tl.sum(d_forward[k], 0, keep_dims=True), columns < WIDTH)
        tl.store(d_filters + (5 + k) * WIDTH, tl.sum(d_reverse[k], 0, keep_dims=True), columns < WIDTH)


def conv(x: Array, kernel: Array, bias: Array, runs: Array) -> Array:
    taps = jnp.pad(kernel, [(0, 0), (TAPS - kernel.shape[1], 0), (0, 0)])
    return _conv(x, jnp.concatenate([taps, bias[:, None]], axis=1), runs)


def _plan(kernel: str, x: Array, runs: Array) -> tuple[int, dict]:
    """The number of row blocks, and the arguments that both launches share."""
    tile = tiles(kernel, x.dtype)
    rows, across = runs.size + TAPS - 1, triton.cdiv(x.shape[-1], tile["CHANNELS"])
    # Strips are shorter where long ones would leave the card idle, though each has a start-up to pay.
    steps = min(tile.pop("steps"), max(SHORTEST_STRIP, rows * across // tile.pop("programs")))
    steps -= steps % tile["GROUP"]
    blocks = triton.cdiv(rows, tile["STRIPS"] * steps)
    return blocks, {"grid": [blocks * across], "integers": [runs.size, steps], "WIDTH": x.shape[-1], **tile}


@jax.custom_vjp
def _conv(x: Array, filters: Array, runs: Array) -> Array:
    outputs = [jax.ShapeDtypeStruct((2, *x.shape), x.dtype)]
    return launch(convolve, inputs=[x, filters, runs], outputs=outputs, **_plan("convolve", x, runs)[1])[0]


def _backward(saved: tuple, dy: Array) -> tuple:
    x, filters, runs = saved
    blocks, plan = _plan("convolve_backward", x, runs)
    outputs = [
        jax.ShapeDtypeStruct(x.shape, x.dtype),
        jax.ShapeDtypeStruct((blocks, *filters.shape), jnp.float32),
    ]
    dx, d_filters = launch(convolve_backward, inputs=[x, filters, runs, dy], outputs=outputs, **plan)
    return dx, d_filters.sum(0), None


_conv.defvjp(lambda *arrays: (_conv(*arrays), arrays), _backward)
