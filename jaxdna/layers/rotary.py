"""Rotary position embedding."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdna_kernels.xla_fusion import stored


def rotate(
    x: Float[Array, "batch length heads channels"],
    positions: Int[Array, "#batch length"],
    *,
    base: float,
    start: int = 0,
    width: int | None = None,
    interleaved: bool = False,
) -> Float[Array, "batch length heads channels"]:
    """Turns pair m of the `width` channels from `start` (all by default) by position * base^(-2m / width).

    Pair m is channels (2m, 2m + 1) when interleaved, and otherwise (m, m + width / 2). The
    arithmetic is in float32, and the result has the type of `x`.
    """
    room = x.shape[-1] - start
    width = room if width is None else width
    if width == 0:
        return x
    if width % 2 or width > room:
        raise ValueError(f"the rotary width must be even and at most {room}, not {width}")
    frequencies = (base ** (-np.arange(0, width, 2) / width)).astype(np.float32)
    positions = positions.astype(jnp.float32)[:, :, None, None]
    distance = 1 if interleaved else width // 2
    if start % (2 * distance) == x.shape[-1] % (2 * distance) == 0:
        signed = np.stack([-frequencies, frequencies], axis=int(interleaved)).ravel()
        angles = positions * np.pad(signed, (start, room - width))[None, None, None]
        return _turn(x, stored(jnp.cos(angles)), stored(jnp.sin(angles)), distance)

    angles = positions * frequencies[None, None, None]
    cos, sin = stored(jnp.cos(angles)), stored(jnp.sin(angles))
    before, pairs, after = jnp.split(x, [start, start + width], axis=-1)
    pair_shape, axis = ((width // 2, 2), -1) if interleaved else ((2, width // 2), -2)
    a, b = jnp.unstack(pairs.astype(jnp.float32).reshape(*x.shape[:3], *pair_shape), axis=axis)
    turned = jnp.stack([a * cos - b * sin, b * cos + a * sin], axis=axis)
    return jnp.concatenate([before, turned.reshape(pairs.shape).astype(x.dtype), after], axis=-1)


def _turn(x: Array, cos: Array, sin: Array, distance: int) -> Array:
    """One pass over whole heads, whose partners are `distance` apart. XLA concatenates slowly."""
    wide = x.astype(jnp.float32)
    partners = wide.reshape(*x.shape[:3], -1, 2, distance)[..., ::-1, :].reshape(x.shape)
    return (wide * cos + partners * sin).astype(x.dtype)
