"""The definition, one position at a time."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def sum_of_scans(kept: Float[Array, "2 batch length"], added: Float[Array, "batch length width"]) -> Array:
    def advance(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        state = inputs[0][:, None] * state + inputs[1]
        return state, state

    forward, reverse = (
        jax.lax.scan(
            advance, jnp.zeros_like(added[:, 0]), (kept[d].T, added.swapaxes(0, 1)), reverse=bool(d)
        )[1]
        for d in (0, 1)
    )
    return (forward + reverse).swapaxes(0, 1)
