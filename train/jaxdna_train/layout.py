"""A run on a mesh, before anything is allocated: its state's shards and each stage's step."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from jaxdna.checkpoints.variables import abstract_variables
from jaxdna.models import architecture
from jaxdna.models.base import MaskedModel, ModelConfig
from jaxdna.parallel import batch_sharding, make_mesh, padded_rows, with_shardings
from jaxdna_train.config import RunConfig, Stage
from jaxdna_train.step import TrainState, make_step, new_state


@dataclasses.dataclass(frozen=True)
class Layout:
    model: ModelConfig
    mesh: Mesh
    shapes: TrainState
    """Each leaf carries its sharding."""

    @classmethod
    def of(cls, config: RunConfig, devices: Sequence[jax.Device] | None = None) -> "Layout":
        """On `devices`, which are those of all hosts by default."""
        module = architecture(config.model.architecture)(config.model)
        shapes = jax.eval_shape(functools.partial(new_state, module), abstract_variables(config.model))
        mesh = make_mesh(config.mesh, shapes.variables, devices)
        return cls(config.model, mesh, with_shardings(shapes, mesh))

    @property
    def parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.shapes.variables["params"]))

    def module(self, stage: Stage) -> MaskedModel:
        return architecture(self.model.architecture)(self.model, stage.execution)

    def batch(self, windows: int, length: int) -> dict[str, jax.ShapeDtypeStruct]:
        shape = padded_rows(windows, self.mesh), length
        rows = jax.ShapeDtypeStruct(shape, np.int32, sharding=batch_sharding(self.mesh))
        return {"ids": rows, "labels": rows}

    def lower_step(self, stage: Stage) -> jax.stages.Lowered:
        micro_batches = stage.data.micro_batches(self.mesh.size)
        step = make_step(self.module(stage), stage.optimizer, micro_batches, mesh=self.mesh)
        return step.lower(self.shapes, self.batch(stage.data.batch, stage.data.length), np.float32(0))
