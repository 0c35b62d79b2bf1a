"""Flash attention in Triton: the launches and the gradient rule."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.attention.triton_backward import attention_key_value_gradients, attention_query_gradient
from jaxdna_kernels.attention.triton_forward import attention_forward
from jaxdna_kernels.attention.triton_tiles import Tile, Tiles, choose_tiles
from jaxdna_kernels.triton_launch import launch


@functools.partial(jax.custom_vjp, nondiff_argnums=(5, 6))
def attend(
    q: Array, k: Array, v: Array, start: Array, stop: Array, radii: tuple[int, ...], scale: float
) -> Array:
    return _forward(q, k, v, start, stop, radii, scale)[0]


def _forward(
    q: Array, k: Array, v: Array, start: Array, stop: Array, radii: tuple[int, ...], scale: float
) -> tuple[Array, tuple[Array, ...]]:
    batch, length, heads, _ = q.shape
    statistics = jax.ShapeDtypeStruct((batch, heads, -(-length // 16) * 16), jnp.float32)
    out, log_total = _launch(
        attention_forward, _tiles(q, v).forward, (q, k, v, start, stop), (v, statistics), radii, scale
    )
    return out, (q, k, v, start, stop, out, log_total)


def _backward(
    radii: tuple[int, ...], scale: float, saved: tuple[Array, ...], d_out: Array
) -> tuple[Array | None, ...]:
    q, k, v, start, stop, out, log_total = saved
    tiles = _tiles(q, v)
    run = functools.partial(_launch, radii=radii, scale=scale)
    inputs = q, k, v, d_out
    pairs_like = jax.ShapeDtypeStruct((*log_total.shape, 2), jnp.float32)
    dq, pairs = run(
        attention_query_gradient, tiles.dq, (*inputs, log_total, out, start, stop), (q, pairs_like)
    )
    run = functools.partial(run, attention_key_value_gradients, inputs=(*inputs, pairs, start, stop))
    if tiles.dv is None:
        dk, dv = run(tiles.dk, outputs_like=(k, v), WRITE_DK=True, WRITE_DV=True)
    else:
        unused = jax.ShapeDtypeStruct((1,), q.dtype)
        dk, _ = run(tiles.dk, outputs_like=(k, unused), WRITE_DK=True, WRITE_DV=False)
        _, dv = run(tiles.dv, outputs_like=(unused, v), WRITE_DK=False, WRITE_DV=True)
    return dq, dk, dv, None, None


attend.defvjp(_forward, _backward)


def _tiles(q: Array, v: Array) -> Tiles:
    return choose_tiles(max(q.shape[3], v.shape[3]), q.dtype)


def _launch(
    kernel: Any,
    tile: Tile,
    inputs: Sequence[Array],
    outputs_like: Sequence[Array | jax.ShapeDtypeStruct],
    radii: tuple[int, ...],
    scale: float,
    **constants: bool,
) -> Sequence[Array]:
    """One program for each block of each head. `inputs` begin with q, k and v."""
    batch, length, heads, key_size = inputs[0].shape
    # The widest windows start first, so that short programs fill the gaps at the end.
    head_table = jnp.array(sorted(enumerate(radii), key=lambda entry: -entry[1]), jnp.int32)
    return launch(
        kernel,
        grid=(heads * batch * -(-length // tile.block),),
        inputs=(*inputs, head_table),
        integers=(batch, length),
        outputs=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs_like],
        num_warps=tile.warps,
        num_stages=tile.stages,
        HEADS=heads,
        KEY=key_size,
        VALUE=inputs[2].shape[3],
        SCALE=scale,
        BLOCK=tile.block,
        STEP=tile.step,
        **constants,
    )
