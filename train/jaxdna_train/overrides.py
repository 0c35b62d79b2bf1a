"""From a config's sections and the command's options to a validated `RunConfig`."""

import copy
import difflib
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxdna import presets
from jaxdna.errors import UserError
from jaxdna_train.config import STAGE_SECTIONS, RunConfig


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """The overrides that `KEY=VALUE` strings stand for; each value is YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (equals and key.strip() and value.strip()):
            raise UserError(f"--set {assignment}: write KEY=VALUE, as in --set optimizer.learning_rate=1e-3")
        overrides[key.strip()] = presets.parse(value, f"--set {assignment}")
    return overrides


def with_overrides(sections: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with each dotted key set. A key outside `stages` holds for every stage too."""
    # A section whose keys are all commented out reads as null.
    changed = {name: copy.deepcopy(value) for name, value in sections.items() if value is not None}
    for key, value in sorted(overrides.items(), key=lambda item: item[0].startswith("stages.")):
        parts = key.split(".")
        if parts[0] in STAGE_SECTIONS and len(parts) == 2:
            for section in _stage_sections(changed, parts[0]):
                section.pop(parts[1], None)
        _assign(changed, parts, copy.deepcopy(value), key)
    return changed


def with_model(
    sections: Mapping[str, Any], model: Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """A copy with another `model` section, to which the overrides of its keys still apply."""
    of_model = {key: value for key, value in overrides.items() if key.startswith("model.")}
    return with_overrides({**sections, "model": model}, of_model)


def parse_config(
    sections: Mapping[str, Any],
    where: str,
    data: Sequence[str | os.PathLike[str]] = (),
    steps: int | None = None,
) -> RunConfig:
    """Validates the sections. `data` and `steps` are the command's options of those names."""
    values = with_overrides(sections, _data_overrides(sections, [os.fspath(path) for path in data], where))
    values["model"] = presets.model_config(values.get("model"), where)
    config = presets.validate(RunConfig, values, where)
    if steps is None:
        return config
    return presets.validate(RunConfig, with_overrides(values, _step_overrides(config, steps)), where)


def _stage_sections(sections: Mapping[str, Any], name: str) -> list[dict[str, Any]]:
    stages = sections.get("stages")
    own = [stage.get(name) for stage in stages if isinstance(stage, dict)] if isinstance(stages, list) else []
    return [section for section in own if isinstance(section, dict)]


def _assign(node: Any, parts: Sequence[str], value: Any, key: str) -> None:
    place: str | int = parts[0]
    if isinstance(node, list):
        place = _index(node, parts[0], key)
    elif isinstance(node, dict):
        if node.get(place) is None:
            node[place] = {}
    else:
        raise UserError(f"--set {key}: {node!r} is a single value, with no {parts[0]!r} inside it")
    if len(parts) == 1:
        node[place] = value
    else:
        # YAML's anchors let two stages share one section, and only this one is to change.
        node[place] = copy.copy(node[place])
        _assign(node[place], parts[1:], value, key)


def _index(items: list[Any], part: str, key: str) -> int:
    """Finds a list's item by its position or, for a stage, by its name."""
    places = {str(index): index for index in range(len(items))}
    places |= {
        str(item["name"]): i for i, item in enumerate(items) if isinstance(item, dict) and "name" in item
    }
    if part not in places:
        nearest = difflib.get_close_matches(part, places, n=1)
        cure = f"did you mean {nearest[0]!r}?" if nearest else f"it has {', '.join(places) or 'none'}"
        raise UserError(f"--set {key}: the list has no item {part!r}; {cure}")
    return places[part]


def _data_overrides(sections: Mapping[str, Any], paths: list[str], where: str) -> dict[str, Any]:
    if not paths:
        return {}
    if not any("sources" in section for section in _stage_sections(sections, "data")):
        return {"data.sources": paths, "data.root": None}
    if len(paths) > 1 or not Path(paths[0]).expanduser().is_dir():
        raise UserError(
            f"the stages of {where} name their own sources, so --data takes the one folder that holds "
            f"those, not {', '.join(paths)}"
        )
    return {"data.root": paths[0]}


def _step_overrides(config: RunConfig, steps: int) -> dict[str, int]:
    """Shares the steps among the stages in the config's proportions, at least one each."""
    count = len(config.plan)
    if steps < count:
        raise UserError(f"--steps must be at least {count}, not {steps}")
    if not config.stages:
        return {"optimizer.steps": steps}
    ends = [0]
    for index, span in enumerate(config.spans):
        end = round(steps * span.stop / config.steps)
        ends.append(min(max(end, ends[-1] + 1), steps - (count - 1 - index)))
    return {
        f"stages.{index}.optimizer.steps": end - start
        for index, (start, end) in enumerate(itertools.pairwise(ends))
    }
