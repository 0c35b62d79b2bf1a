"""Rotary position embedding."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


def rotate(
    x: Float[Array, "batch length heads channels"],
    positions: Int[Array, "#batch length"],
    *,
    base: float,
    width: int | None = None,
    interleaved: bool = False,
) -> Float[Array, "batch length heads channels"]:
    """Turns pair m of the first `width` channels (all by default) by position * base^(-2m / width).

    Pair m is channels (2m, 2m + 1) when interleaved, and otherwise (m, m + width / 2). The
    arithmetic is in float32, and the result has the type of `x`.
    """
    width = x.shape[-1] if width is None else width
    if width == 0:
        return x
    if width % 2 or width > x.shape[-1]:
        raise ValueError(f"the rotary width must be even and at most {x.shape[-1]}, not {width}")
    frequencies = (base ** (-np.arange(0, width, 2) / width)).astype(np.float32)
    angles = positions.astype(jnp.float32)[:, :, None, None] * frequencies[None, None, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    pair_shape, axis = ((width // 2, 2), -1) if interleaved else ((2, width // 2), -2)
    a, b = jnp.unstack(x[..., :width].astype(jnp.float32).reshape(*x.shape[:3], *pair_shape), axis=axis)
    turned = jnp.stack([a * cos - b * sin, b * cos + a * sin], axis=axis)
    return jnp.concatenate([turned.reshape(*x.shape[:3], width).astype(x.dtype), x[..., width:]], axis=-1)
