"""The definition."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.activations import Activation


def feed_forward(activation: Activation, x: Array, gate: Array, up: Array, down: Array) -> Array:
    dot = functools.partial(jnp.dot, precision="highest")
    function = jax.nn.silu if activation == "silu" else functools.partial(jax.nn.gelu, approximate=False)
    return dot(function(dot(x, gate)) * dot(x, up), down)
