"""The architectures, by the name that their configs carry."""

import pkgutil
from typing import TypeVar

from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel

BUILT_IN = {
    "ldarnet": "jaxdna.models.ldarnet:LDARNet",
    "hybridmoe": "jaxdna.models.hybridmoe:HybridMoE",
    "trinity": "jaxdna.models.trinity:TrinityDNA",
}
ARCHITECTURES: dict[str, str | type[MaskedModel]] = dict(BUILT_IN)

ModelT = TypeVar("ModelT", bound=type[MaskedModel])


def register(model: ModelT) -> ModelT:
    """A decorator that adds an architecture to this process, under the name that its config carries."""
    name = model.config_type.model_fields["architecture"].default
    if not isinstance(name, str) or name in BUILT_IN:
        raise UserError(
            f"{model.config_type.__name__} needs a name of its own, "
            'as in `architecture: Literal["mine"] = "mine"`'
        )
    ARCHITECTURES[name] = model
    return model


def architecture(name: str) -> type[MaskedModel]:
    """The module class of an architecture; its `config_type` parses the rest of a config."""
    if name not in ARCHITECTURES:
        raise UserError(f"unknown architecture {name!r}; choose one of {', '.join(ARCHITECTURES)}")
    entry = ARCHITECTURES[name]
    return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
