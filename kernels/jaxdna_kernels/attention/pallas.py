"""Flash attention in Pallas, through Mosaic GPU: padding, the gradient rule and the choice of chip."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.attention import pallas_ampere, pallas_hopper
from jaxdna_kernels.attention.pallas_limits import HEAD_SIZES, operand_obstacle
from jaxdna_kernels.attention.pallas_plan import LENGTH_MULTIPLE, TILINGS, Pass, Sight, Tiling
from jaxdna_kernels.backends import BackendError, gpu
from jaxdna_kernels.pallas_support import AMPERE, HOPPER

_KERNELS = {AMPERE: pallas_ampere, HOPPER: pallas_hopper}


class _Setting(NamedTuple):
    chip: int
    tiling: Tiling
    scale: float


def attend(
    q: Array, k: Array, v: Array, start: Array, stop: Array, radii: tuple[int, ...], scale: float
) -> Array:
    _, length, _, value_size = v.shape
    widest = max(q.shape[-1], value_size)
    if obstacle := operand_obstacle(q.dtype, widest):
        raise BackendError(f"attention cannot use the pallas backend: {obstacle}")
    card = gpu()
    chip = card.compute_capability if card else HOPPER
    size = min(size for size in HEAD_SIZES if size >= widest)
    extra = (0, -length % LENGTH_MULTIPLE)
    q, k, v = (jnp.pad(x, ((0, 0), extra, (0, 0), (0, size - x.shape[-1]))) for x in (q, k, v))
    # Like any padding, a new position has the empty range at itself.
    added = jnp.broadcast_to(jnp.arange(length, q.shape[1], dtype=jnp.int32), (len(q), extra[1]))
    start, stop = (jnp.concatenate([x, added], axis=1) for x in (start, stop))
    out = _attend(_Setting(chip, TILINGS[chip][size], scale), q, k, v, Sight.of(start, stop, radii))
    return out[:, :length, :, :value_size]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(setting: _Setting, q: Array, k: Array, v: Array, sight: Sight) -> Array:
    return _forward(setting, q, k, v, sight)[0]


# With `jit`, layers of one shape share the seconds that a kernel takes to lower.
@functools.partial(jax.jit, static_argnums=0)
def _run_forward(setting: _Setting, q: Array, k: Array, v: Array, sight: Sight) -> tuple[Array, Array]:
    results = _KERNELS[setting.chip].forward(q, k, v, sight, setting.scale, setting.tiling.forward)
    return _varying_like(q, results)


def _forward(setting: _Setting, q: Array, k: Array, v: Array, sight: Sight) -> tuple[Array, Pass]:
    out, log_total = _run_forward(setting, q, k, v, sight)
    return out, Pass(q, k, v, sight, out, log_total)


@functools.partial(jax.jit, static_argnums=0)
def _backward(setting: _Setting, done: Pass, d_out: Array) -> tuple[Array, Array, Array, None]:
    kernels = _KERNELS[setting.chip]
    dq, offset = kernels.query_gradient(done, d_out, setting.scale, setting.tiling.queries)
    dk, dv = kernels.key_gradients(done, d_out, offset, setting.scale, setting.tiling.keys)
    dq, dk, dv = _varying_like(done.q, (dq, dk, dv))
    return dq, dk, dv, None


def _varying_like(x: Array, results: tuple[Array, ...]) -> Any:
    """Under `shard_map`, a kernel's results forget over which mesh axes they vary."""
    axes = jax.typeof(x).mat.varying
    return tuple(jax.lax.pcast(y, tuple(axes - jax.typeof(y).mat.varying), to="varying") for y in results)


_attend.defvjp(_forward, _backward)
