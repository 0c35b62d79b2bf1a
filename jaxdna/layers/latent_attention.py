"""DeepSeek-V3's multi-head latent attention, in both directions."""

import functools

import flax.linen as nn
import jax.numpy as jnp
import pydantic
from jaxtyping import Array, Float, Int
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from jaxdna.config import Config
from jaxdna.layers.execution import Execution
from jaxdna.layers.linear import Linear, Matrix
from jaxdna.layers.norms import Norm
from jaxdna.layers.products import project_each
from jaxdna.layers.rotary import rotate
from jaxdna_kernels.attention import attention

# DeepSeek-V3's two latent norms ignore the epsilon of its config.
LATENT_EPSILON = 1e-6


class LatentAttentionConfig(Config):
    """The widths are those of one head."""

    heads: PositiveInt
    query_rank: PositiveInt
    key_value_rank: PositiveInt
    plain_width: NonNegativeInt
    """Query and key channels that carry no position."""
    rotary_width: int = pydantic.Field(gt=0, multiple_of=2)
    value_width: PositiveInt
    rotary_base: PositiveFloat = 50000.0
    interleaved: bool = True
    """Whether a rotary pair is two neighbouring channels, or one from each half."""

    def flops_per_base(self, width: int, length: int) -> int:
        key_width = self.plain_width + self.rotary_width
        down = width * (self.query_rank + self.key_value_rank + self.rotary_width)
        up = self.query_rank * key_width + self.key_value_rank * (self.plain_width + self.value_width)
        mixing = length * (key_width + self.value_width)
        return 2 * (down + self.heads * (up + mixing + self.value_width * width))


class LatentAttention(nn.Module):
    """Queries, keys and values pass through narrow latents, and all heads share one rotary key."""

    config: LatentAttentionConfig
    execution: Execution
    std: float = 0.02

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch length width"],
        segment_ids: Int[Array, "batch length"] | None,
        positions: Int[Array, "#batch length"],
    ) -> Float[Array, "batch length width"]:
        config = self.config
        batch, length, width = x.shape
        turn = functools.partial(
            rotate, positions=positions, base=config.rotary_base, interleaved=config.interleaved
        )

        def matrices(name: str, rows: int, heads: int, *sizes: int) -> list[Array]:
            """One matrix for each part of a head. Cutting the weights saves copying the activations."""
            whole = Matrix(self.std, name=name)(rows, heads * sum(sizes)).reshape(rows, heads, -1)
            return [part.reshape(rows, -1) for part in jnp.split(whole, sizes[:-1], axis=-1)]

        def expand(latent: Array, name: str, *sizes: int) -> list[Array]:
            normalised = Norm(LATENT_EPSILON, name=f"{name}_norm")(latent)
            kernels = matrices(f"{name}_up", latent.shape[-1], config.heads, *sizes)
            parts = project_each(normalised, kernels, self.execution)
            return [part.reshape(batch, length, config.heads, -1) for part in parts]

        down = matrices("query_down", width, 1, config.query_rank)
        down += matrices("key_value_down", width, 1, config.key_value_rank, config.rotary_width)
        query_latent, latent, rotary_key = project_each(x, down, self.execution)
        (query,) = expand(query_latent, "query", config.plain_width + config.rotary_width)
        plain_key, value = expand(latent, "key_value", config.plain_width, config.value_width)
        shared_key = jnp.broadcast_to(
            turn(rotary_key[:, :, None]), (*plain_key.shape[:3], config.rotary_width)
        )
        mixed = attention(
            turn(query, start=config.plain_width),
            jnp.concatenate([plain_key, shared_key], axis=-1),
            value,
            segment_ids=segment_ids,
            backend=self.execution.attention_backend or self.execution.backend,
        )
        return Linear(width, self.execution, self.std, name="output")(mixed.reshape(batch, length, -1))
