"""The model that a run goes on from."""

import os
import zlib
from pathlib import Path

import jax
import numpy as np
from jaxtyping import PyTree

from jaxdna.checkpoints import load_model
from jaxdna.checkpoints.variables import check_shapes, flatten
from jaxdna.errors import UserError
from jaxdna.model import Model
from jaxdna.models.base import ModelConfig


class Origin:
    """It is read only when needed, so a run resumes after the model has gone."""

    def __init__(self, source: str | os.PathLike[str] | Model) -> None:
        if isinstance(source, Model):
            checksum = 0
            for leaf in jax.tree.leaves(source.variables):
                checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
            self.name = f"a model in memory, with checksum {checksum:08x}"
        elif isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            self.name = str(path.resolve()) if path.exists() else os.fspath(source)
        else:
            raise UserError(f"init takes the path or name of a model, not {source!r}")
        self._read = (source.config, source.variables) if isinstance(source, Model) else None

    def config(self) -> ModelConfig:
        self._read = self._read or load_model(self.name)
        return self._read[0]

    def take_variables(self, shapes: PyTree) -> PyTree:
        """A copy on the host, which the step is free to overwrite."""
        (_, variables), self._read = self._read or load_model(self.name), None
        check_shapes(flatten(variables), flatten(shapes), self.name)
        return jax.tree.map(lambda x, like: np.array(x, like.dtype), variables, shapes)
