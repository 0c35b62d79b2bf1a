"""The architectures, by the name that their configs carry."""

import pkgutil

from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel

ARCHITECTURES = {
    "ldarnet": "jaxdna.models.ldarnet:LDARNet",
    "hybridmoe": "jaxdna.models.hybridmoe:HybridMoE",
    "trinity": "jaxdna.models.trinity:TrinityDNA",
}


def architecture(name: str) -> type[MaskedModel]:
    """The module class of an architecture; its `config_type` parses the rest of a config."""
    if name not in ARCHITECTURES:
        raise UserError(f"unknown architecture {name!r}; choose one of {', '.join(ARCHITECTURES)}")
    return pkgutil.resolve_name(ARCHITECTURES[name])
