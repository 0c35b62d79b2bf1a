"""What an architecture needs in order to pass between JAX and PyTorch."""

import dataclasses
import pkgutil
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from flax import traverse_util

from jaxdna import presets
from jaxdna.checkpoints.name_table import NameTable
from jaxdna.errors import UserError
from jaxdna.models import BUILT_IN

EXTRAS = "jaxdna"
"""The key of a PyTorch checkpoint for what only jaxdna reads."""
VERSION = 1
VERSION_WITH_HEAD = 2


@dataclasses.dataclass(frozen=True)
class Conversion:
    """Each architecture has one, as `CONVERSION` in the module of its name."""

    title: str
    model_type: str
    classes: Mapping[str, str]
    """The class of `torch_models/modeling_<architecture>.py` for each of transformers' Auto classes."""
    config_from_torch: Callable[[Mapping[str, Any], str], Any]
    config_to_torch: Callable[[Any], dict[str, Any]]
    name_table: Callable[[Any], NameTable]
    table_for_names: Callable[[Any, Collection[str]], NameTable] | None = None
    """Chooses the table from a checkpoint's tensor names, where there are several layouts."""


def conversion(architecture: str) -> Conversion:
    if architecture not in BUILT_IN:
        raise UserError(f"only {', '.join(BUILT_IN)} convert to PyTorch, and this model is {architecture!r}")
    return pkgutil.resolve_name(f"jaxdna.checkpoints.{architecture}:CONVERSION")


def identify(theirs: Mapping[str, Any], where: str) -> Conversion:
    """The conversion for a Hugging Face config."""
    described = theirs.get("architectures") or theirs.get("model_type")
    if not described:
        return conversion("ldarnet" if "arch_layout" in theirs else "hybridmoe")
    for architecture in BUILT_IN:
        if architecture in re.sub(r"[-_ ]", "", str(described).lower()):
            return conversion(architecture)
    titles = ", ".join(conversion(architecture).title for architecture in BUILT_IN)
    raise UserError(f"{where} describes {described}, and jaxdna reads only {titles}")


def read_extras(checkpoint: Mapping[str, Any], where: str) -> dict[str, Any]:
    extras = checkpoint.get(EXTRAS, {"version": VERSION})
    version = extras.get("version") if isinstance(extras, Mapping) else None
    if version not in (VERSION, VERSION_WITH_HEAD):
        raise UserError(
            f"{where} has format version {version}, and this jaxdna reads up to {VERSION_WITH_HEAD}; "
            "upgrade jaxdna"
        )
    return {key: value for key, value in extras.items() if key != "version"}


def check_fixed_settings(theirs: Mapping[str, Any], fixed: Mapping[str, Any], prefix: str) -> None:
    for key, value in fixed.items():
        if theirs.get(key) not in (None, value):
            raise UserError(f"{prefix}{key} is {theirs[key]!r}, and only {value!r} is supported")


def settings_from_torch(
    config_type: type[presets.ConfigT], names: Mapping[str, str], theirs: Mapping[str, Any], where: str
) -> presets.ConfigT:
    """`names` maps their keys to our dotted ones. An error names their key."""
    ours = {name: theirs[key] for key, name in names.items() if key in theirs}
    try:
        return presets.validate(config_type, traverse_util.unflatten_dict(ours, sep="."), where)
    except UserError as error:
        their_key = {name: key for key, name in names.items()}
        problems = str(error).removeprefix(where)
        renamed = re.sub(r"[\w.]+(?=:)", lambda key: their_key.get(key[0], key[0]), problems)
        raise UserError(where + renamed) from None


def settings_to_torch(config: Any, names: Mapping[str, str]) -> dict[str, Any]:
    values = config.model_dump(mode="json")
    values |= traverse_util.flatten_dict(values, sep=".")
    return {key: values[name] for key, name in names.items()}
