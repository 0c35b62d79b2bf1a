"""The model that a job is given."""

import os

from jaxdna.model import Model, load

ModelSource = Model | str | os.PathLike[str]


def open_model(source: ModelSource) -> Model:
    return source if isinstance(source, Model) else load(source)
