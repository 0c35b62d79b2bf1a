"""Load balancing without a loss: a bias on each expert's score follows the load that it has had."""

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from jaxdna.config import Config

Loads = Float[Array, "layers experts"]


class BalancingConfig(Config):
    """The defaults are those of HybridMoE's model card."""

    enabled: bool = True
    warmup_steps: NonNegativeInt = 500
    """Optimiser steps during which the biases stay as they are."""
    every: PositiveInt = 10
    gain: NonNegativeFloat = 0.10
    limit: NonNegativeFloat = 0.20
    momentum: float = Field(default=0.95, ge=0, le=1)


def rebalance(
    bias: Loads, counts: Loads, new_counts: Loads, step: Array, config: BalancingConfig
) -> tuple[Loads, Loads]:
    """The biases and the running counts of tokens after update `step` (from 0), which added `new_counts`."""
    since_warmup = step + 1 - config.warmup_steps
    counting = since_warmup > 0
    due = counting & (since_warmup % config.every == 0)
    counts += new_counts
    mean = counts.mean(axis=-1, keepdims=True)
    target = jnp.clip(-config.gain * jnp.log((counts + 1) / mean), -config.limit, config.limit)
    moved = config.momentum * bias + (1 - config.momentum) * target
    return jnp.where(due & (mean > 0), moved, bias), jnp.where(counting & ~due, counts, 0)
