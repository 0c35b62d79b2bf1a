"""HybridMoE: a bidirectional encoder with latent attention, and experts between dense layers."""

from collections.abc import Mapping
from typing import ClassVar, Literal, Self

import flax.linen as nn
import jax.numpy as jnp
import pydantic
from jaxtyping import Array, Int, PyTree
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from jaxdna.data.masking import HYBRIDMOE_MASKING
from jaxdna.data.tokenizer import HYBRIDMOE_TOKENIZER
from jaxdna.layers.balancing import BalancingConfig, rebalance
from jaxdna.layers.execution import Execution
from jaxdna.layers.experts import ExpertsConfig, MixtureOfExperts
from jaxdna.layers.feed_forward import GatedFeedForward
from jaxdna.layers.latent_attention import LatentAttention, LatentAttentionConfig
from jaxdna.layers.linear import Embedding, Linear
from jaxdna.layers.norms import Norm
from jaxdna.layers.padding import left_align
from jaxdna.layers.repeat import repeat
from jaxdna.models.base import MaskedModel, ModelConfig, ModelOutput
from jaxdna_kernels.segments import PADDING

SPARSE = "sparse"


class HybridMoEConfig(ModelConfig):
    architecture: Literal["hybridmoe"] = "hybridmoe"
    context: PositiveInt = 8192
    layers: PositiveInt
    first_dense: NonNegativeInt
    last_dense: NonNegativeInt
    """The layers between the first and the last dense ones have experts."""
    width: PositiveInt
    dense_width: PositiveInt
    attention: LatentAttentionConfig
    experts: ExpertsConfig
    balancing: BalancingConfig = BalancingConfig()
    norm_epsilon: PositiveFloat = 1e-6
    initial_std: PositiveFloat = 0.02

    @pydantic.model_validator(mode="after")
    def _check_layers(self) -> Self:
        if self.first_dense + self.last_dense >= self.layers:
            raise ValueError(
                f"{self.first_dense} first and {self.last_dense} last dense layers leave "
                f"none of the {self.layers} for experts"
            )
        return self

    @property
    def stacks(self) -> dict[str, range]:
        """The layers in each run of equal ones, by the run's name within `params`."""
        start, stop = self.first_dense, self.layers - self.last_dense
        runs = {"first": range(start), SPARSE: range(start, stop), "last": range(stop, self.layers)}
        return {name: layers for name, layers in runs.items() if layers}


class Block(nn.Module):
    """One layer. Its extras are its output, if that is kept, and its tokens' experts, if it has any."""

    config: HybridMoEConfig
    execution: Execution
    sparse: bool
    keep_output: bool

    @nn.compact
    def __call__(self, x: Array, valid: Array) -> tuple[Array, tuple[Array | None, Array | None]]:
        config, std = self.config, self.config.initial_std
        attend = LatentAttention(config.attention, self.execution, std, name="attention")
        x, normalised = Norm(config.norm_epsilon, name="attention_norm").branch(x, None, self.execution)
        mixed = attend(normalised, jnp.where(valid, 0, PADDING), jnp.arange(x.shape[1])[None])

        norm = Norm(config.norm_epsilon, name="feed_forward_norm")
        x, normalised = norm.branch(x, mixed, self.execution, precise=self.sparse)
        if self.sparse:
            y, chosen = MixtureOfExperts(config.experts, self.execution, std, name="experts")(
                normalised, valid
            )
        else:
            dense = GatedFeedForward(
                config.dense_width, self.execution, std=std, output_std=std, name="feed_forward"
            )
            y, chosen = dense(normalised), None
        x += y.astype(x.dtype)
        return x, (x if self.keep_output else None, chosen)


class HybridMoE(MaskedModel):
    """Besides `params`, the variables hold the `router`'s biases and `balancing`'s running counts.

    `routing` gives the experts of each base as `layer.{i}`, and `statistics` each expert's tokens.
    """

    config: HybridMoEConfig

    config_type: ClassVar = HybridMoEConfig
    tokenizer: ClassVar = HYBRIDMOE_TOKENIZER
    masking: ClassVar = HYBRIDMOE_MASKING

    @nn.compact
    def __call__(self, ids: Int[Array, "batch length"], *, keep_layers: bool = False) -> ModelOutput:
        config = self.config
        if self.is_initializing():
            self.variable(
                "balancing",
                "counts",
                jnp.zeros,
                (len(config.stacks[SPARSE]), config.experts.routed),
                jnp.float32,
            )
        ids, restore = left_align(ids, self.tokenizer.pad_id)
        valid = ids != self.tokenizer.pad_id
        # No row matches `PADDING`, so the pad id's row gets no gradient.
        embed = Embedding(
            self.tokenizer.vocabulary_size,
            config.width,
            config.initial_std,
            self.execution,
            name="embedding",
        )
        x = embed(jnp.where(valid, ids, PADDING))
        layers: dict[int, Array] = {}
        chosen = {}
        for name, numbers in config.stacks.items():
            block = Block(config, self.execution, name == SPARSE, keep_layers, parent=None)
            x, (outputs, chosen[name]) = repeat(self, name, block, len(numbers), self.execution, x, valid)
            if keep_layers:
                layers |= dict(zip(numbers, outputs, strict=True))

        hidden = Norm(config.norm_epsilon, name="final_norm")(x)
        head = Linear(self.tokenizer.vocabulary_size, self.execution, precise=True, name="head")
        routing = zip(config.stacks[SPARSE], chosen[SPARSE], strict=True)
        return ModelOutput(
            logits=restore(head(hidden)),
            hidden=restore(hidden),
            layers={f"layer.{i}": restore(output) for i, output in layers.items()},
            statistics={
                "expert_tokens": nn.one_hot(chosen[SPARSE], config.experts.routed).sum(axis=(1, 2, 3))
            },
            routing={f"layer.{i}": restore(experts) for i, experts in routing},
        )

    @nn.nowrap
    def flops_per_base(self, length: int, report: Mapping[str, float]) -> float:
        config = self.config
        return (
            config.layers * config.attention.flops_per_base(config.width, length)
            + len(config.stacks[SPARSE]) * config.experts.flops_per_base(config.width)
            + (config.first_dense + config.last_dense) * 6 * config.width * config.dense_width
            + 2 * config.width * self.tokenizer.vocabulary_size
        )

    @nn.nowrap
    def report(self, statistics: Mapping[str, Array]) -> dict[str, Array]:
        """The largest and the smallest share of a layer's routed tokens, averaged over the layers."""
        tokens = statistics["expert_tokens"]
        shares = tokens / jnp.maximum(tokens.sum(axis=1, keepdims=True), 1)
        return {"busiest_expert": shares.max(axis=1).mean(), "idlest_expert": shares.min(axis=1).mean()}

    @nn.nowrap
    def after_step(self, state: PyTree, statistics: Mapping[str, Array], step: Array) -> PyTree:
        if not self.config.balancing.enabled:
            return state
        before = state["router"][SPARSE]["experts"]["bias"], state["balancing"]["counts"]
        bias, counts = rebalance(*before, statistics["expert_tokens"], step, self.config.balancing)
        return {**state, "router": {SPARSE: {"experts": {"bias": bias}}}, "balancing": {"counts": counts}}
