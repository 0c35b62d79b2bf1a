"""Three matmuls, and one pass over memory between them."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.activations import ACTIVATIONS, Activation


def feed_forward(activation: Activation, x: Array, gate: Array, up: Array, down: Array) -> Array:
    dot = functools.partial(jnp.dot, precision="highest" if x.dtype == jnp.float32 else None)
    # Recomputing the activation is free once fused, and saves keeping three more arrays.
    gated = jax.checkpoint(lambda gate, up: ACTIVATIONS[activation](gate) * up, prevent_cse=False)
    return dot(gated(dot(x, gate), dot(x, up)), down)
