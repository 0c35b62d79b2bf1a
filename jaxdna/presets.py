"""Reading settings from a preset or a YAML file, and validating them into configs."""

import difflib
import os
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from jaxdna.errors import UserError
from jaxdna.models import ARCHITECTURES, architecture
from jaxdna.models.base import ModelConfig

ConfigT = TypeVar("ConfigT", bound=pydantic.BaseModel)


class _Loader(yaml.SafeLoader):
    """PyYAML would read 1e-3 as text, and keep only the last of two equal keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def names() -> list[str]:
    files = resources.files("jaxdna_configs").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def parse(text: str | bytes, where: str) -> Any:
    """The value that a piece of YAML stands for. `where` names it in an error."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{where}{line}: invalid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise UserError(f"{where} is not a YAML file: it is not UTF-8 text") from None


def read(source: str | os.PathLike[str]) -> dict[str, Any]:
    """The sections of a preset or a YAML file, not yet validated."""
    name = os.fspath(source)
    if name in names():
        content = resources.files("jaxdna_configs").joinpath(f"{name}.yaml").read_bytes()
    elif Path(name).is_file():
        content = Path(name).read_bytes()
    else:
        nearest = difflib.get_close_matches(name, names(), n=1)
        cure = f"did you mean {nearest[0]}?" if nearest else f"the presets are {', '.join(names())}"
        raise UserError(f"{name} is neither a preset nor a file; {cure}")
    sections = parse(content, name)
    if not isinstance(sections, dict):
        raise UserError(f"{name} holds no settings; it needs sections such as `model:`")
    return sections


def validate(config_type: type[ConfigT], values: Any, where: str, section: str = "") -> ConfigT:
    """A config, or one error that lists each wrong setting by its dotted key below `section`."""
    try:
        return config_type.model_validate(values)
    except pydantic.ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(str(part) for part in (section, *problem["loc"]) if part != "")
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] not in ("missing", "value_error"):
                message += f", not {problem['input']!r}"
            problems.append(f"{key}: {message}" if key else message)
        raise UserError(f"{where}: {'; '.join(problems)}") from None


def model_config(values: Any, where: str) -> ModelConfig:
    """The config that a `model:` section describes."""
    name = values.get("architecture") if isinstance(values, Mapping) else None
    if not isinstance(name, str) or name not in ARCHITECTURES:
        found = "" if name is None else f", not {name!r}"
        raise UserError(f"{where}: set model.architecture to one of {', '.join(ARCHITECTURES)}{found}")
    return validate(architecture(name).config_type, values, where, "model")
