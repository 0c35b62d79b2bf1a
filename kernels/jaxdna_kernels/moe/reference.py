"""Every expert on every token, weighted by zero where it was not chosen."""

import jax
import jax.numpy as jnp
from jaxtyping import Array


def mix(x: Array, chosen: Array, weights: Array, gate_up: Array, down: Array) -> Array:
    picked = chosen[None] == jnp.arange(len(down))[:, None, None]
    shares = jnp.where(picked, weights[None], 0).sum(axis=-1, keepdims=True)
    inputs = jnp.where(picked.any(axis=-1, keepdims=True), x[None], 0)
    gate, up = jnp.split(jnp.einsum("etw,ewh->eth", inputs, gate_up, precision="highest"), 2, axis=-1)
    outputs = jnp.einsum("eth,ehw->etw", jax.nn.silu(gate) * up, down, precision="highest")
    return (shares * outputs.astype(jnp.float32)).sum(axis=0).astype(x.dtype)
