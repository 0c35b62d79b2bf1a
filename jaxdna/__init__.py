"""DNA language models in JAX. Importing this package imports nothing heavy."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxdna.errors import UserError
    from jaxdna.model import Model, create, load

__version__ = "0.1.0"
__all__ = ["Model", "UserError", "create", "load"]

_JOBS = "plan embed evaluate finetune predict probe benchmark score fill mutagenesis boundaries annotate".split()
_HOMES = {"Model": "model", "create": "model", "load": "model", "UserError": "errors"}
_HOMES |= {job: f"jobs.{job}" for job in _JOBS}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxdna.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'jaxdna' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
