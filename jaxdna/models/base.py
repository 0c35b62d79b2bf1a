"""What the trainer and the tasks need from any architecture."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
from flax import struct
from jax.sharding import AbstractMesh
from jaxtyping import Array, Float, Int, PyTree

from jaxdna.config import Config
from jaxdna.data.masking import MaskingRecipe
from jaxdna.data.tokenizer import Tokenizer
from jaxdna.layers.execution import Execution
from jaxdna.parallel.shards import mesh_of, on_any_rows

ParameterPath = tuple[str, ...]


class ModelConfig(Config):
    """An architecture's sizes. Subclasses narrow `architecture` to their own name."""

    architecture: str
    context: int
    """The length that the model is trained on; a single pass accepts longer input too."""


class ModelOutput(struct.PyTreeNode):
    """Values at padded positions are finite and meaningless."""

    logits: Float[Array, "batch length vocabulary"]
    hidden: Float[Array, "batch length width"]
    """After the final norm."""
    layers: dict[str, Array]
    """Each layer's output for each base, as `layer.0`, `layer.1`, ...; empty unless `keep_layers`."""
    statistics: dict[str, Array]
    """float32 sums over valid tokens, so that adding micro-batches' gives the whole step's."""
    routing: dict[str, Array]
    """The model's discrete choices for each base, such as boundaries or experts, for inspection."""


class MaskedModel(nn.Module):
    """A masked language model. Padding is wherever `ids` holds the tokenizer's pad id."""

    config: Any
    execution: Execution = Execution()

    config_type: ClassVar[type[ModelConfig]]
    tokenizer: ClassVar[Tokenizer]
    masking: ClassVar[MaskingRecipe]

    def __call__(self, ids: Int[Array, "batch length"], *, keep_layers: bool = False) -> ModelOutput:
        raise NotImplementedError

    @nn.nowrap
    def apply(self, variables: PyTree, *args: Any, **kwargs: Any) -> Any:
        """Flax's `apply`. Under a mesh, a plain forward pass runs on each device's own rows."""
        plain = len(args) == 1 and set(kwargs) <= {"keep_layers"}
        mesh = mesh_of(args, variables) if plain else None
        if mesh is None:
            return super().apply(variables, *args, **kwargs)
        return _apply_on_shards(self, mesh, kwargs.get("keep_layers", False), variables, *args)

    @nn.nowrap
    def flops_per_base(self, length: int, report: Mapping[str, float]) -> float:
        """Useful forward FLOPs, given a step's `report`; training costs three times as much."""
        raise NotImplementedError

    @nn.nowrap
    def auxiliary_loss(self, statistics: Mapping[str, Array]) -> Array | None:
        """A weighted term of the loss, as a function of the whole step's statistics, or None."""
        return None

    @nn.nowrap
    def report(self, statistics: Mapping[str, Array]) -> dict[str, Array]:
        """Scalars worth logging, such as the compression."""
        return {}

    @nn.nowrap
    def after_step(self, state: PyTree, statistics: Mapping[str, Array], step: Array) -> PyTree:
        """Advances the collections other than `params` once update `step` (from 0) is applied."""
        return state

    @nn.nowrap
    def learning_rate_scale(self, path: ParameterPath) -> float:
        """The multiplier of the learning rate for the parameter at `path` within `params`."""
        return 1.0

    @nn.nowrap
    def decays(self, path: ParameterPath) -> bool:
        """Whether weight decay applies to the parameter at `path` within `params`."""
        return path[-1] not in ("bias", "scale")


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _apply_on_shards(
    module: MaskedModel, mesh: AbstractMesh, keep_layers: bool, variables: PyTree, ids: Array
) -> ModelOutput:
    def forward(variables: PyTree, ids: Array) -> tuple[ModelOutput, dict[str, Array]]:
        output = module.apply(variables, ids, keep_layers=keep_layers)
        return output.replace(statistics={}), output.statistics

    output, statistics = on_any_rows(forward, mesh, variables, ids, module.tokenizer.pad_id)
    return output.replace(statistics=statistics)
