"""DeepSeek-V3's mixture of experts: a group-limited sigmoid router, routed experts and shared ones."""

from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import pydantic
from jaxtyping import Array, Bool, Float, Int
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from jaxdna.config import Config
from jaxdna.layers.execution import Execution
from jaxdna.layers.feed_forward import GatedFeedForward
from jaxdna.layers.linear import Linear
from jaxdna.parallel.experts import experts_here, mix_split_experts

NOWHERE = -1
"""The expert that padding is sent to."""


class ExpertsConfig(Config):
    hidden_width: PositiveInt
    routed: PositiveInt = 12
    shared: NonNegativeInt = 1
    per_token: PositiveInt = 2
    groups: PositiveInt = 3
    kept_groups: PositiveInt = 2
    normalise: bool = True
    """Whether a token's weights are divided by their sum."""
    scale: PositiveFloat = 1.0

    @pydantic.model_validator(mode="after")
    def _check_groups(self) -> Self:
        size, left_over = divmod(self.routed, self.groups)
        if left_over or size < 2:
            raise ValueError(f"{self.routed} experts must split into {self.groups} equal groups of 2 or more")
        if self.kept_groups > self.groups:
            raise ValueError(f"cannot keep {self.kept_groups} of {self.groups} groups")
        if self.per_token > self.kept_groups * size:
            kept = self.kept_groups * size
            raise ValueError(
                f"a token cannot choose {self.per_token} of the {kept} experts in the kept groups"
            )
        return self

    def flops_per_base(self, width: int) -> int:
        return 2 * width * (self.routed + 3 * self.hidden_width * (self.per_token + self.shared))


def route(
    logits: Float[Array, "... experts"], bias: Float[Array, " experts"], config: ExpertsConfig
) -> tuple[Int[Array, "... per_token"], Float[Array, "... per_token"]]:
    """Each token's experts, best first, and their weights. The bias takes part only in the choice."""
    scores = nn.sigmoid(logits)
    merit = jax.lax.stop_gradient(scores + jnp.broadcast_to(bias, scores.shape))
    grouped = merit.reshape(*merit.shape[:-1], config.groups, -1)
    best_groups, _ = _largest(_largest(grouped, 2)[1].sum(axis=-1), config.kept_groups)
    kept = nn.one_hot(best_groups, config.groups, dtype=bool).any(axis=-2)
    chosen, _ = _largest(jnp.where(kept[..., None], grouped, -jnp.inf).reshape(merit.shape), config.per_token)
    # A gather's gradient would be a scatter.
    weights = jnp.sum(nn.one_hot(chosen, config.routed) * scores[..., None, :], axis=-1)
    if config.normalise:
        weights /= weights.sum(axis=-1, keepdims=True) + 1e-20
    return chosen, config.scale * weights


def _largest(values: Array, count: int) -> tuple[Array, Array]:
    """The indices and the values. For a few of a few, repeated maxima fuse, where `top_k` sorts."""
    indices, maxima = [], []
    for _ in range(count):
        indices.append(values.argmax(axis=-1))
        maxima.append(values.max(axis=-1))
        values = jnp.where(nn.one_hot(indices[-1], values.shape[-1], dtype=bool), -jnp.inf, values)
    return jnp.stack(indices, axis=-1), jnp.stack(maxima, axis=-1)


class MixtureOfExperts(nn.Module):
    """Returns the output and each token's experts. No token is dropped, however uneven the load.

    The bias on the experts' scores is in the collection `router`, out of the optimiser's reach.
    """

    config: ExpertsConfig
    execution: Execution
    std: float = 0.02

    @nn.compact
    def __call__(
        self, x: Float[Array, "... width"], valid: Bool[Array, "..."]
    ) -> tuple[Float[Array, "... width"], Int[Array, "... per_token"]]:
        config, width = self.config, x.shape[-1]
        logits = Linear(config.routed, self.execution, self.std, precise=True, name="router")(x)
        bias = self.variable("router", "bias", jnp.zeros, config.routed, jnp.float32).value
        chosen, weights = route(logits, bias, config)
        chosen = jnp.where(valid[..., None], chosen, NOWHERE)

        normal, own = nn.initializers.normal(self.std), experts_here(config.routed)
        gate_up = self.param("gate_up", normal, (own, width, 2 * config.hidden_width))
        down = self.param("down", normal, (own, config.hidden_width, width))
        x, gate_up, down = (array.astype(self.execution.compute_dtype) for array in (x, gate_up, down))
        y = mix_split_experts(
            x, chosen, weights, gate_up, down, experts=config.routed, backend=self.execution.backend
        )
        if config.shared:
            shared = GatedFeedForward(
                config.shared * config.hidden_width,
                self.execution,
                std=self.std,
                output_std=self.std,
                name="shared",
            )
            y += shared(x)
        return y, chosen
