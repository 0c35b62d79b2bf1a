"""Training: objectives, optimisers, the jitted step and the loop. Importing it imports nothing heavy."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxdna_train.hosts import connect
    from jaxdna_train.pretraining import pretrain

__all__ = ["connect", "pretrain"]

_HOMES = {"connect": "hosts", "pretrain": "pretraining"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxdna_train.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'jaxdna_train' has no attribute {name!r}")
