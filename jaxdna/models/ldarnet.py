"""LDARNet: a hierarchical masked model that learns where its tokens begin (arXiv 2606.04552)."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from jaxdna.data.masking import BASE_MASKING
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.layers.attention import SelfAttention
from jaxdna.layers.boundaries import BoundaryRouter, ratio_loss
from jaxdna.layers.execution import Execution
from jaxdna.layers.feed_forward import GatedFeedForward
from jaxdna.layers.groove_fusion import GrooveFusion
from jaxdna.layers.linear import Affine, Embedding, Linear
from jaxdna.layers.mamba import BiMamba
from jaxdna.layers.norms import Norm
from jaxdna.layers.packing import Packing, capacities, spread_repeatably
from jaxdna.layers.padding import left_align
from jaxdna.layers.repeat import child_variables, repeat
from jaxdna.models.base import MaskedModel, ModelOutput, ParameterPath
from jaxdna.models.ldarnet_config import LDARNetConfig, parse_stack
from jaxdna.parallel.shards import shard_axes
from jaxdna_kernels.attention import visible_pairs
from jaxdna_kernels.backends import gpu
from jaxdna_kernels.moving_average import bidirectional_moving_average
from jaxdna_kernels.segments import PADDING

EPSILON = 1e-5
RATIO_LOSS_WEIGHT = 0.03
WEIGHT_LIMITS = (1e-4, 1 - 1e-4)


class StageOutput(NamedTuple):
    hidden: Array
    layers: list[Array]
    statistics: dict[str, Array]
    routing: dict[str, Array]


class _Part(nn.Module):
    """A piece of the stage at `depth`, where the outermost is 0."""

    config: LDARNetConfig
    execution: Execution
    depth: int
    keep_layers: bool


class Layer(_Part):
    letter: str

    @nn.compact
    def __call__(self, x: Array, segment_ids: Array, positions: Array) -> tuple[Array, Array | None]:
        config, depth = self.config, self.depth
        letters = "".join(config.letters(stage) for stage in range(depth + 1))
        additions = sum(1 + letter.isupper() for letter in letters)
        stds: dict[str, Any] = {
            "std": config.initial_std,
            "output_std": config.initial_std / math.sqrt(additions),
        }
        x, normalised = Norm(EPSILON, name="mixer_norm").branch(x, None, self.execution)
        if self.letter.lower() == "m":
            sizes = config.state_size, config.mamba_head_width, config.expand, config.conv_taps
            mixed = BiMamba(self.execution, *sizes, EPSILON, **stds, name="mixer")(normalised, segment_ids)
        else:
            window = config.attention_heads[depth], config.attention_radii[depth], config.rotary_widths[depth]
            mixed = SelfAttention(*window, self.execution, **stds, name="mixer")(
                normalised, segment_ids, positions
            )
        if self.letter.isupper():
            x, normalised = Norm(EPSILON, name="feed_forward_norm").branch(x, mixed, self.execution)
            feed_forward = GatedFeedForward(
                config.feed_forward_width(depth), self.execution, **stds, name="feed_forward"
            )
            mixed = feed_forward(normalised)
        x += mixed.astype(x.dtype)
        return x, x if self.keep_layers else None


class Stack(_Part):
    layout: str

    @nn.compact
    def __call__(self, x: Array, segment_ids: Array, positions: Array) -> tuple[Array, list[Array]]:
        layers: list[Array] = []
        for group, (letter, count) in enumerate(parse_stack(self.layout)):
            layer = Layer(self.config, self.execution, self.depth, self.keep_layers, letter, parent=None)
            x, kept = repeat(self, f"group_{group}", layer, count, self.execution, x, segment_ids, positions)
            layers.extend(kept if self.keep_layers else [])
        return Norm(EPSILON, name="norm")(x), layers


class Stage(_Part):
    """The innermost stack, or an encoder and a decoder around the next stage."""

    @nn.compact
    def __call__(self, x: Array, segment_ids: Array, positions: Array) -> StageOutput:
        config, depth, outer_width = self.config, self.depth, x.shape[-1]
        stack = functools.partial(Stack, config, self.execution, depth, self.keep_layers)
        if extra := config.widths[depth] - outer_width:
            widening = self.param("widening", nn.initializers.zeros, (extra,))
            x = jnp.concatenate([x, jnp.broadcast_to(widening, (*x.shape[:-1], extra))], axis=-1)
        layouts = config.stages[depth]
        if len(layouts) == 1:
            hidden, layers = stack(layouts[0], name="stack")(x, segment_ids, positions)
            return StageOutput(hidden[..., :outer_width], layers, {}, {})

        encoded, encoder_layers = stack(layouts[0], name="encoder")(x, segment_ids, positions)
        if config.boundaries == "learned":
            probability = BoundaryRouter(self.execution, name="router")(encoded, positions == 0)
            weights = jnp.clip(probability, *WEIGHT_LIMITS)
        else:
            probability = weights = (positions % int(config.compression) == 0).astype(jnp.float32)
        valid = segment_ids != PADDING
        boundaries = (probability > 0.5) & valid
        inner = self._through_chunks(encoded, weights, boundaries, segment_ids)

        confidence = jnp.where(boundaries, probability, 1 - probability)
        straight_through = 1 + (confidence - jax.lax.stop_gradient(confidence))
        merged = inner.hidden * straight_through[..., None] + Affine(self.execution, name="skip")(encoded)
        hidden, decoder_layers = stack(layouts[1], name="decoder")(merged, segment_ids, positions)

        statistics = {
            f"positions.{depth}": valid.sum(dtype=jnp.float32),
            f"boundaries.{depth}": boundaries.sum(dtype=jnp.float32),
            f"probability.{depth}": jnp.where(valid, probability, 0).sum(),
        }
        # A deeper boundary belongs to the first position of its chunk.
        routing = {name: jnp.where(boundaries, x, jnp.zeros_like(x)) for name, x in inner.routing.items()}
        routing |= {f"boundaries.{depth}": boundaries, f"probability.{depth}": probability}
        layers = [*encoder_layers, *inner.layers, *decoder_layers]
        return StageOutput(hidden[..., :outer_width], layers, statistics | inner.statistics, routing)

    @nn.nowrap
    def _through_chunks(
        self, encoded: Array, weights: Array, boundaries: Array, segment_ids: Array
    ) -> StageOutput:
        """The next stage's output on the chunks, smoothed and spread back over the positions."""
        config, depth, backend = self.config, self.depth + 1, self.execution.backend
        flops = sum(_layer_flops(config, depth, letter, 1) for letter in config.letters(depth))
        sizes = capacities(boundaries.size, config.compression, flops)

        def next_stage(execution: Execution) -> Stage:
            return Stage(config, execution, depth, self.keep_layers, parent=None)

        def run(capacity: int, variables: PyTree) -> StageOutput:
            # A switch's gradient makes room for what every branch saves, so rare ones save little.
            frugal = self.execution.model_copy(update={"remat": True, "unroll": False})
            stage = next_stage(self.execution if capacity == sizes[0] else frugal)
            packing = Packing.of(boundaries, segment_ids, capacity)
            output = stage.apply(variables, packing.select(encoded), packing.segment_ids, packing.positions)
            assert isinstance(output, StageOutput)
            smoothed = bidirectional_moving_average(
                output.hidden, packing.select(weights), segment_ids=packing.segment_ids, backend=backend
            )
            hidden = spread_repeatably(packing, smoothed, backend) if gpu() else packing.spread(smoothed)
            layers, routing = jax.tree.map(packing.spread, (output.layers, output.routing))
            return StageOutput(hidden, layers, output.statistics, routing)

        variables = child_variables(
            self, "inner", lambda key: next_stage(self.execution).init(key, encoded, segment_ids, segment_ids)
        )
        # Each device packs its own rows, and all take the branch that the fullest needs.
        too_small = jnp.sum(jax.lax.pmax(boundaries.sum(), shard_axes()) > jnp.array(sizes))
        return jax.lax.switch(too_small, [functools.partial(run, size) for size in sizes], variables)


class LDARNet(MaskedModel):
    config: LDARNetConfig

    config_type = LDARNetConfig
    tokenizer = BASE_TOKENIZER
    masking = BASE_MASKING

    @nn.compact
    def __call__(self, ids: Int[Array, "batch length"], *, keep_layers: bool = False) -> ModelOutput:
        config, vocabulary, pad_id = self.config, self.tokenizer.vocabulary_size, self.tokenizer.pad_id
        (batch, length), base_width = ids.shape, config.widths[0] // config.fold
        ids, restore = left_align(ids, pad_id)
        ids = jnp.pad(ids, [(0, 0), (0, -length % config.fold)], constant_values=pad_id)
        segment_ids = jnp.where(ids[:, :: config.fold] == pad_id, PADDING, 0)
        positions = jax.lax.broadcasted_iota(jnp.int32, segment_ids.shape, 1)
        embed = Embedding(vocabulary, base_width, config.embedding_std, self.execution, name="embedding")
        if config.groove_sizes:
            fusion = GrooveFusion(config.groove_sizes, self.execution, name="groove_fusion")
            x = fusion(jnp.where(ids == pad_id, PADDING, ids), embed(jnp.arange(vocabulary)))
        else:
            x = embed(ids)
        output = Stage(config, self.execution, 0, keep_layers, name="backbone")(
            x.reshape(*segment_ids.shape, config.widths[0]), segment_ids, positions
        )

        def unfold(states: Array) -> Array:
            return states if config.fold == 1 else states.reshape(batch, -1, base_width)

        hidden = unfold(output.hidden)
        logits = Linear(vocabulary, self.execution, precise=True, name="head")(hidden)
        return ModelOutput(
            logits=restore(logits),
            hidden=restore(hidden),
            layers={f"layer.{i}": restore(unfold(state)) for i, state in enumerate(output.layers)},
            statistics=output.statistics,
            routing=jax.tree.map(restore, output.routing),
        )

    @nn.nowrap
    def _means(self, statistics: Mapping[str, Array], name: str) -> list[Array]:
        return [
            statistics[f"{name}.{depth}"] / jnp.maximum(statistics[f"positions.{depth}"], 1)
            for depth in range(len(self.config.stages) - 1)
        ]

    @nn.nowrap
    def auxiliary_loss(self, statistics: Mapping[str, Array]) -> Array | None:
        if self.config.boundaries == "fixed" or len(self.config.stages) == 1:
            return None
        means = (jnp.stack(self._means(statistics, name)) for name in ("boundaries", "probability"))
        return RATIO_LOSS_WEIGHT * ratio_loss(next(means), next(means), self.config.compression).sum()

    @nn.nowrap
    def report(self, statistics: Mapping[str, Array]) -> dict[str, Array]:
        """Positions for each chunk: `compression`, and `compression.1` and so on in deeper stages."""
        densities = enumerate(self._means(statistics, "boundaries"))
        return {_compression_key(depth): jnp.where(f > 0, 1 / f, 1) for depth, f in densities}

    @nn.nowrap
    def flops_per_base(self, length: int, report: Mapping[str, float]) -> float:
        config, share = self.config, 1 / self.config.fold
        total = share * config.widths[0] * (2 * self.tokenizer.vocabulary_size + sum(config.groove_sizes))
        for depth, width in enumerate(config.widths):
            own_length = max(1, round(length * share))
            total += share * sum(
                _layer_flops(config, depth, letter, own_length) for letter in config.letters(depth)
            )
            if depth < len(config.widths) - 1:
                total += share * 2 * width**2 * (3 if config.boundaries == "learned" else 1)
                share /= report.get(_compression_key(depth), config.compression)
        return total

    @nn.nowrap
    def learning_rate_scale(self, path: ParameterPath) -> float:
        """Outer stages see more positions and are narrower, so they learn faster."""
        widths, depth = self.config.widths, path.count("inner")
        return math.sqrt(self.config.compression ** (len(widths) - 1 - depth)) * widths[-1] / widths[depth]

    @nn.nowrap
    def decays(self, path: ParameterPath) -> bool:
        return path[-1] not in ("bias", "scale", "conv_bias", "step_bias", "log_decay_rate", "skip")


def _compression_key(depth: int) -> str:
    return f"compression.{depth}" if depth else "compression"


def _layer_flops(config: LDARNetConfig, depth: int, letter: str, length: int) -> float:
    """For one position. The scan counts as the recurrence does: one update and one read of each state."""
    width, inner = config.widths[depth], config.expand * config.widths[depth]
    if letter.lower() == "m":
        projected = 3 * inner + 2 * config.state_size + inner // config.mamba_head_width
        products = width * projected + 2 * 2 * inner * config.state_size
    else:
        products = (
            4 * width**2 + 2 * width * visible_pairs(length, 1, config.attention_radii[depth]) // length
        )
    return 2.0 * (products + letter.isupper() * 3 * width * config.feed_forward_width(depth))
