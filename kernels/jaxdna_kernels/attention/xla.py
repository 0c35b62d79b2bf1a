"""Attention in plain XLA: a loop over blocks of queries, each against the keys within its reach.

One tile of scores exists at a time, and the backward pass computes it again, so memory is linear
in the length and the work follows the windows.
"""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.backends import gpu


@dataclasses.dataclass(frozen=True)
class Budget:
    queries: int
    """The most queries in a tile."""
    scores: int
    """A tile takes as many rows as keep it within this many scores."""


BUDGETS = {"cpu": Budget(queries=256, scores=2**20), "gpu": Budget(queries=512, scores=2**27)}


@dataclasses.dataclass(frozen=True)
class Tiling:
    """A tile is `rows` (batch, head) pairs by `queries` by `keys`."""

    rows: int
    queries: int
    keys: int
    radius: int


def attend(
    q: Array, k: Array, v: Array, start: Array, stop: Array, radii: tuple[int, ...], scale: float
) -> Array:
    outputs, first = [], 0
    for radius, group in itertools.groupby(radii):
        heads = slice(first, first := first + len(list(group)))
        outputs.append(
            _attend_group(q[:, :, heads], k[:, :, heads], v[:, :, heads], start, stop, radius, scale)
        )
    return jnp.concatenate(outputs, axis=2)


def _attend_group(
    q: Array, k: Array, v: Array, start: Array, stop: Array, radius: int, scale: float
) -> Array:
    batch, length, heads, _ = q.shape
    tiling = _choose_tiling(batch * heads, length, radius)
    position = jnp.arange(length)[None]
    start, stop = jnp.maximum(start, position - radius), jnp.minimum(stop, position + radius + 1)

    def to_rows(x: Array) -> Array:
        x = jnp.broadcast_to(x, (batch, length, heads, x.shape[3]))
        x = x.swapaxes(1, 2).reshape(batch * heads, length, -1)
        return jnp.pad(x, ((0, 0), (0, -length % tiling.queries), (0, 0)))

    rows = map(to_rows, (q, k, v, start[..., None, None], stop[..., None, None]))
    return _tiled(tiling, scale, *rows)[:, :length].reshape(batch, heads, length, -1).swapaxes(1, 2)


def _choose_tiling(rows: int, length: int, radius: int) -> Tiling:
    budget = BUDGETS["gpu" if gpu() else "cpu"]
    blocks = -(-length // min(budget.queries, max(radius, 32)))
    queries = -(-length // blocks)
    keys = min(queries + 2 * radius, blocks * queries)
    most = max(1, budget.scores // (queries * keys))
    return Tiling(max(n for n in range(1, min(rows, most) + 1) if rows % n == 0), queries, keys, radius)


class _Tile:
    """Reads and writes the parts of (rows, length, channels) arrays that one tile covers."""

    def __init__(self, tiling: Tiling, length: int, index: Array):
        row, block = jnp.divmod(index, length // tiling.queries)
        self.tiling = tiling
        self.row = row * tiling.rows
        self.query = block * tiling.queries
        self.key = jnp.clip(self.query - tiling.radius, 0, length - tiling.keys)

    def queries(self, x: Array) -> Array:
        sizes = self.tiling.rows, self.tiling.queries, x.shape[2]
        return jax.lax.dynamic_slice(x, (self.row, self.query, 0), sizes)

    def keys(self, x: Array) -> Array:
        sizes = self.tiling.rows, self.tiling.keys, x.shape[2]
        return jax.lax.dynamic_slice(x, (self.row, self.key, 0), sizes)

    def set_queries(self, x: Array, part: Array) -> Array:
        return jax.lax.dynamic_update_slice(x, part.astype(x.dtype), (self.row, self.query, 0))

    def add_to_keys(self, x: Array, part: Array) -> Array:
        return jax.lax.dynamic_update_slice(x, self.keys(x) + part, (self.row, self.key, 0))

    def scores(self, q: Array, k: Array, start: Array, stop: Array, scale: float) -> Array:
        key = self.key + jnp.arange(self.tiling.keys)[None, None]
        visible = (self.queries(start) <= key) & (key < self.queries(stop))
        return jnp.where(visible, scale * _dot("rid,rjd->rij", self.queries(q), self.keys(k)), -jnp.inf)


def _dot(subscripts: str, a: Array, b: Array) -> Array:
    return jnp.einsum(
        subscripts, a.astype(b.dtype), b, precision="highest", preferred_element_type=jnp.float32
    )


def _tile_count(tiling: Tiling, q: Array) -> int:
    return q.shape[0] // tiling.rows * (q.shape[1] // tiling.queries)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _tiled(tiling: Tiling, scale: float, q: Array, k: Array, v: Array, start: Array, stop: Array) -> Array:
    return _forward(tiling, scale, q, k, v, start, stop)[0]


def _forward(
    tiling: Tiling, scale: float, q: Array, k: Array, v: Array, start: Array, stop: Array
) -> tuple[Array, tuple[Array, ...]]:
    def step(index: Array, results: tuple[Array, Array]) -> tuple[Array, Array]:
        tile = _Tile(tiling, q.shape[1], index)
        scores = tile.scores(q, k, start, stop, scale)
        peak = jnp.maximum(scores.max(axis=2, keepdims=True), -1e30)
        weights = jnp.exp(scores - peak)
        # The peak contributes 1, so only a query that sees nothing has a smaller total.
        total = jnp.maximum(weights.sum(axis=2, keepdims=True), 0.5)
        out = _dot("rij,rjd->rid", weights, tile.keys(v)) / total
        return tile.set_queries(results[0], out), tile.set_queries(results[1], peak + jnp.log(total))

    empty = jnp.zeros_like(v), jnp.zeros_like(start, jnp.float32)
    out, log_total = jax.lax.fori_loop(0, _tile_count(tiling, q), step, empty)
    return out, (q, k, v, start, stop, out, log_total)


def _backward(
    tiling: Tiling, scale: float, saved: tuple[Array, ...], d_out: Array
) -> tuple[Array | None, ...]:
    q, k, v, start, stop, out, log_total = saved
    mean = jnp.sum(out.astype(jnp.float32) * d_out.astype(jnp.float32), axis=2, keepdims=True)

    def step(index: Array, gradients: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        dq, dk, dv = gradients
        tile = _Tile(tiling, q.shape[1], index)
        weights = jnp.exp(tile.scores(q, k, start, stop, scale) - tile.queries(log_total))
        d_weights = _dot("rid,rjd->rij", tile.queries(d_out), tile.keys(v))
        d_scores = scale * weights * (d_weights - tile.queries(mean))
        return (
            tile.set_queries(dq, _dot("rij,rjd->rid", d_scores, tile.keys(k))),
            tile.add_to_keys(dk, _dot("rij,rid->rjd", d_scores, tile.queries(q))),
            tile.add_to_keys(dv, _dot("rij,rid->rjd", weights, tile.queries(d_out))),
        )

    zeros = jnp.zeros_like(q), jnp.zeros_like(k, jnp.float32), jnp.zeros_like(v, jnp.float32)
    dq, dk, dv = jax.lax.fori_loop(0, _tile_count(tiling, q), step, zeros)
    return dq, dk.astype(k.dtype), dv.astype(v.dtype), None, None


_tiled.defvjp(_forward, _backward)
