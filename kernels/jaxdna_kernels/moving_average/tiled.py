"""Joins scans of single tiles into scans of whole rows, and gives them their gradient."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdna_kernels.recurrence import delay, split, states_entering
from jaxdna_kernels.xla_fusion import row_sums

ScanTiles = Callable[[Array, Array], tuple[Array, Array]]
"""From `kept` (2, batch, tiles, tile) and `added` (batch, tiles, tile, width), both directions'
running products of `kept`, and their states with each tile started from zero."""


def _scans(kept: Array, added: Array, scan_tiles: ScanTiles, tile: int) -> list[Array]:
    batch, length, width = added.shape
    products, local = scan_tiles(split(kept, 2, tile), split(added, 1, tile))
    states = []
    for d, end in enumerate((-1, 0)):
        entering = states_entering(products[d, :, :, end, None], local[d, :, :, end], axis=1, reverse=bool(d))
        whole = local[d] + products[d, ..., None] * entering[:, :, None]
        states.append(whole.reshape(batch, -1, width)[:, :length])
    return states


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def sum_of_scans(
    kept: Float[Array, "2 batch length"],
    added: Float[Array, "batch length width"],
    scan_tiles: ScanTiles,
    tile: int,
) -> Array:
    return _forward(kept, added, scan_tiles, tile)[0]


def _forward(kept: Array, added: Array, scan_tiles: ScanTiles, tile: int) -> tuple[Array, tuple]:
    states = _scans(kept, added, scan_tiles, tile)
    return states[0] + states[1], (kept, states)


def _backward(scan_tiles: ScanTiles, tile: int, saved: tuple, cotangent: Array) -> tuple[Array, Array]:
    kept, states = saved
    # Each direction's gradient is a scan the other way, whose factors come one step late.
    late = jnp.stack([delay(kept[1 - d], axis=1, reverse=bool(d)) for d in (0, 1)])
    d_states = _scans(late, cotangent, scan_tiles, tile)[::-1]
    d_kept = [row_sums(d_states[d] * delay(states[d], axis=1, reverse=bool(d)))[..., 0] for d in (0, 1)]
    return jnp.stack(d_kept), d_states[0] + d_states[1]


sum_of_scans.defvjp(_forward, _backward)
