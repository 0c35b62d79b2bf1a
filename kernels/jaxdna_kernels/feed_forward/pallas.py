"""The experts' two fused matmuls, for a single expert. The plain matmuls are left to XLA."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.activations import Activation
from jaxdna_kernels.moe import pallas_matmuls as matmuls
from jaxdna_kernels.moe.pallas_pipeline import TILE


def feed_forward(activation: Activation, x: Array, gate: Array, up: Array, down: Array) -> Array:
    rows = jnp.pad(x, ((0, -len(x) % TILE), (0, 0)))
    return _feed_forward(activation, rows, jnp.concatenate([gate, up], axis=1), down)[: len(x)]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _feed_forward(activation: Activation, x: Array, gate_up: Array, down: Array) -> Array:
    (activated,) = matmuls.gated(x, gate_up[None], matmuls.Groups.single(len(x)), activation, keep=False)
    return activated.T @ down


def _forward(activation: Activation, x: Array, gate_up: Array, down: Array) -> tuple[Array, tuple]:
    activated, projected = matmuls.gated(
        x, gate_up[None], matmuls.Groups.single(len(x)), activation, keep=True
    )
    return activated.T @ down, (x, gate_up, down, activated, projected)


def _backward(activation: Activation, saved: tuple, d_y: Array) -> tuple[Array, Array, Array]:
    x, gate_up, down, activated, projected = saved
    d_projected = matmuls.gated_gradient(
        d_y, down[None], projected, matmuls.Groups.single(len(x)), activation
    )
    return (
        jnp.einsum("hr,wh->rw", d_projected, gate_up),
        jnp.einsum("rw,hr->wh", x, d_projected),
        activated @ d_y,
    )


_feed_forward.defvjp(_forward, _backward)
