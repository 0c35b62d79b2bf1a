"""A tile's scan as one small matmul."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxdna_kernels.recurrence import scan_order

TILE = 32


def scan_tiles(kept: Array, added: Array) -> tuple[Array, Array]:
    order = scan_order(TILE)[:, None, None]
    factors = jnp.where(order & ~np.eye(TILE, dtype=bool), kept[..., None], 1)
    # [i, j] is the product of what the steps after j, up to i, keep.
    between = jnp.stack(
        [jnp.cumprod(factors[0], axis=-2), jnp.cumprod(factors[1, ..., ::-1, :], axis=-2)[..., ::-1, :]]
    )
    products = jnp.stack([between[0, ..., 0] * kept[0, ..., :1], between[1, ..., -1] * kept[1, ..., -1:]])
    return products, jnp.einsum("dbtij,btjw->dbtiw", jnp.where(order, between, 0), added, precision="highest")
