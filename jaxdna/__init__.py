"""DNA language models in JAX. Importing this package imports nothing heavy."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxdna.errors import UserError
    from jaxdna.jobs.annotate import annotate
    from jaxdna.jobs.benchmark import benchmark
    from jaxdna.jobs.boundaries import boundaries
    from jaxdna.jobs.embed import embed
    from jaxdna.jobs.evaluate import evaluate
    from jaxdna.jobs.fill import fill
    from jaxdna.jobs.finetune import finetune
    from jaxdna.jobs.mutagenesis import mutagenesis
    from jaxdna.jobs.plan import plan
    from jaxdna.jobs.predict import predict
    from jaxdna.jobs.probe import probe
    from jaxdna.jobs.score import score
    from jaxdna.model import Model, create, load

__version__ = "0.2.2"
__all__ = [
    "Model",
    "UserError",
    "annotate",
    "benchmark",
    "boundaries",
    "create",
    "embed",
    "evaluate",
    "fill",
    "finetune",
    "load",
    "mutagenesis",
    "plan",
    "predict",
    "probe",
    "score",
]

_HOMES = {"Model": "model", "create": "model", "load": "model", "UserError": "errors"}


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module(f"jaxdna.{_HOMES.get(name, f'jobs.{name}')}"), name)
    raise AttributeError(f"module 'jaxdna' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
