"""TrinityDNA: Groove Fusion, sliding multi-window attention and a gated reverse complement."""

import functools
from collections.abc import Callable, Mapping
from typing import ClassVar, Literal, Self

import flax.linen as nn
import jax.numpy as jnp
import pydantic
from jaxtyping import Array, Float, Int
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from jaxdna.data.masking import BASE_MASKING
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.layers.attention import SelfAttention
from jaxdna.layers.execution import Execution
from jaxdna.layers.feed_forward import GatedFeedForward
from jaxdna.layers.groove_fusion import GrooveFusion
from jaxdna.layers.linear import Embedding, Linear
from jaxdna.layers.norms import Norm
from jaxdna.layers.padding import left_align
from jaxdna.layers.products import project
from jaxdna.layers.repeat import repeat
from jaxdna.models.base import MaskedModel, ModelConfig, ModelOutput
from jaxdna_kernels.attention import visible_pairs
from jaxdna_kernels.segments import PADDING

GROOVE_SIZES = (3, 5, 7)
NORM_EPSILON = 1e-5
GATES: dict[str, Callable[[Array], Array]] = {"identity": lambda x: x, "sigmoid": nn.sigmoid, "tanh": nn.tanh}


class TrinityConfig(ModelConfig):
    architecture: Literal["trinity"] = "trinity"
    context: PositiveInt = 8192
    layers: PositiveInt
    width: PositiveInt
    heads: PositiveInt
    feed_forward_width: PositiveInt
    attention_radii: tuple[NonNegativeInt, ...] = Field((64, 256, 1024, 4096), min_length=1)
    """Half of each window. The heads form this many equal, contiguous groups."""
    rotary_base: PositiveFloat = 10000.0
    gate: Literal["identity", "sigmoid", "tanh"] = "identity"
    """The function applied to the other strand's projected states."""
    groove_fusion: bool = True
    multi_window: bool = True
    """Without it, every head sees the whole sequence."""
    reverse_complement: bool = True

    @pydantic.model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"width {self.width} must split into {self.heads} heads of an even size")
        if self.multi_window and self.heads % len(self.attention_radii):
            groups = len(self.attention_radii)
            raise ValueError(f"{self.heads} heads must split evenly among the {groups} attention_radii")
        return self

    @property
    def head_radii(self) -> tuple[int, ...] | None:
        group = self.heads // len(self.attention_radii)
        return tuple(r for r in self.attention_radii for _ in range(group)) if self.multi_window else None


class Block(nn.Module):
    """Attention and a GEGLU, each after a LayerNorm. It returns what `repeat` expects."""

    config: TrinityConfig
    execution: Execution
    keep_output: bool

    @nn.compact
    def __call__(self, x: Array, segment_ids: Array, positions: Array) -> tuple[Array, Array | None]:
        config = self.config
        output_std = 0.02 / (2 * config.layers) ** 0.5
        attend = SelfAttention(
            config.heads,
            config.head_radii,
            config.width // config.heads,
            self.execution,
            config.rotary_base,
            output_std,
            name="attention",
        )
        feed_forward = GatedFeedForward(
            config.feed_forward_width, self.execution, "gelu", output_std, name="feed_forward"
        )
        norm = functools.partial(Norm, NORM_EPSILON, centre=True)
        x, normalised = norm(name="attention_norm").branch(x, None, self.execution)
        mixed = attend(normalised, segment_ids, positions)
        x, normalised = norm(name="feed_forward_norm").branch(x, mixed, self.execution)
        x += feed_forward(normalised)
        return x, x if self.keep_output else None


class Encoder(nn.Module):
    """One strand, from tokens to the final norm. Each row's bases must be contiguous."""

    config: TrinityConfig
    execution: Execution

    @nn.compact
    def __call__(
        self, ids: Int[Array, "batch length"], keep_layers: bool
    ) -> tuple[Float[Array, "batch length width"], Float[Array, "layer batch length width"] | None]:
        config = self.config
        valid = ids != BASE_TOKENIZER.pad_id
        # A unit scale puts Groove Fusion's GELUs in their curved range from the first step.
        embed = Embedding(BASE_TOKENIZER.vocabulary_size, config.width, 1.0, self.execution, name="embedding")
        if config.groove_fusion:
            fusion = GrooveFusion(GROOVE_SIZES, self.execution, name="groove_fusion")
            x = fusion(jnp.where(valid, ids, PADDING), embed(jnp.arange(embed.vocabulary)))
        else:
            x = embed(ids)

        x = x.astype(self.execution.compute_dtype)
        segment_ids = jnp.where(valid, jnp.int32(0), PADDING)
        positions = jnp.arange(ids.shape[1])[None] - jnp.argmax(valid, axis=1, keepdims=True)
        block = Block(config, self.execution, keep_layers, parent=None)
        x, layers = repeat(self, "blocks", block, config.layers, self.execution, x, segment_ids, positions)
        return Norm(NORM_EPSILON, centre=True, name="final_norm")(x), layers


class TrinityDNA(MaskedModel):
    """`hidden` merges both strands; `layers` holds the states of the strand as given."""

    config: TrinityConfig

    config_type: ClassVar = TrinityConfig
    tokenizer: ClassVar = BASE_TOKENIZER
    masking: ClassVar = BASE_MASKING

    @nn.compact
    def __call__(self, ids: Int[Array, "batch length"], *, keep_layers: bool = False) -> ModelOutput:
        config = self.config
        ids, restore = left_align(ids, self.tokenizer.pad_id)
        strands = [ids]
        if config.reverse_complement:
            # Flipping the whole row moves its padding to the left, so no state needs a gather.
            strands.append(jnp.array(self.tokenizer.complement)[ids[:, ::-1]])
        # A row's strands are neighbours, so they stay on one device when the batch is sharded.
        rows = jnp.stack(strands, axis=1).reshape(-1, ids.shape[1])
        states, layers = Encoder(config, self.execution, name="encoder")(rows, keep_layers)
        states = states.reshape(len(ids), len(strands), *states.shape[1:])

        hidden = states[:, 0]
        if config.reverse_complement:
            gate = self.param("strand_gate", nn.initializers.orthogonal(), (config.width, config.width))
            hidden += GATES[config.gate](
                project(states[:, 1, ::-1], gate, self.execution).astype(jnp.float32)
            )
        hidden = restore(hidden)
        return ModelOutput(
            logits=Linear(self.tokenizer.vocabulary_size, self.execution, precise=True, name="head")(hidden),
            hidden=hidden,
            layers={
                f"layer.{i}": restore(x[:: len(strands)])
                for i, x in enumerate(() if layers is None else layers)
            },
            statistics={},
            routing={},
        )

    @nn.nowrap
    def flops_per_base(self, length: int, report: Mapping[str, float]) -> float:
        config = self.config
        width = config.width
        attention = 4 * width / config.heads * visible_pairs(length, config.heads, config.head_radii) / length
        block = 8 * width**2 + 6 * width * config.feed_forward_width + attention
        strand = config.layers * block + (sum(GROOVE_SIZES) * width if config.groove_fusion else 0)
        merged = 2 * strand + 2 * width**2 if config.reverse_complement else strand
        return merged + 2 * width * self.tokenizer.vocabulary_size
