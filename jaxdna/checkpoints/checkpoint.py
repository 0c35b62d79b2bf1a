"""What every format of checkpoint holds."""

from typing import Any, NamedTuple

from jaxtyping import PyTree

from jaxdna.checkpoints.variables import check_shapes
from jaxdna.models.base import ModelConfig
from jaxdna.models.head import Head


class Checkpoint(NamedTuple):
    config: ModelConfig
    variables: PyTree
    head: Head | None = None


class _Shaped(NamedTuple):
    shape: tuple[int, ...]


def check_head(head: Head, variables: Any, where: str) -> None:
    """Refuses a head that does not fit its own labels or the model's width."""
    expected = {f"the head's {name}": _Shaped(shape) for name, shape in head.config.shapes(variables).items()}
    check_shapes({f"the head's {name}": value for name, value in head.params.items()}, expected, where)
