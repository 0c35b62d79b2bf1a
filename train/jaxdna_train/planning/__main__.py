"""The process in which `jaxdna.plan` compiles. It reads one request, and prints a JSON reply a line."""

import json
import logging
import pickle
import sys
from collections.abc import Callable
from typing import Any

from jaxdna import presets
from jaxdna.errors import UserError
from jaxdna.models import ARCHITECTURES
from jaxdna_kernels.backends import BackendError
from jaxdna_train.config import RunConfig
from jaxdna_train.memory import shard_bytes
from jaxdna_train.origin import Origin
from jaxdna_train.overrides import parse_config, with_model, with_overrides
from jaxdna_train.planning.cluster import Cluster
from jaxdna_train.planning.fitting import Settings, find_fit
from jaxdna_train.planning.stages import CompiledStage, compile_stage


def plan(source: str | dict[str, Any], devices: str, overrides: Settings) -> dict[str, Any]:
    cluster = Cluster.parse(devices)
    where = source if isinstance(source, str) else "the config"
    sections = with_overrides(presets.read(source) if isinstance(source, str) else source, overrides)
    if sections.get("init"):
        model = Origin(sections["init"]).config().model_dump(mode="json")
        sections = with_model(sections, model, overrides)

    def configure(settings: Settings) -> RunConfig:
        return parse_config(with_overrides(sections, settings), where)

    config, stages = configure({}), []
    for index in range(len(config.plan)):
        compiled = compile_stage(config, index, cluster)
        remedy = None if compiled.fits else _remedy(compiled, index, configure)
        stages.append({**compiled.summary(), "remedy": remedy})
    return {
        "architecture": config.model.architecture,
        "parameters": compiled.layout.parameters,
        "devices": cluster.count,
        "card": cluster.card.gpu.kind,
        "usable_bytes": cluster.usable_bytes,
        "bytes_per_device": max(stage["bytes_per_device"] for stage in stages),
        "fits": all(stage["fits"] for stage in stages),
        "stages": stages,
    }


def _remedy(first: CompiledStage, index: int, configure: Callable[[Settings], RunConfig]) -> dict[str, Any]:
    prefix = f"stages.{first.stage.name}." if configure({}).stages else ""
    mesh = first.layout.mesh.shape
    remedies: dict[str, Any] = {} if first.stage.execution.remat else {"execution.remat": True}
    if mesh["data"] > 1:
        remedies["mesh"] = {"data": 1, "fsdp": mesh["data"] * mesh["fsdp"], "expert": mesh["expert"]}

    def as_overrides(settings: Settings) -> dict[str, Any]:
        own = {prefix + key: value for key, value in settings.items() if key != "mesh"}
        return own | {f"mesh.{axis}": size for axis, size in settings.get("mesh", {}).items()}

    def attempt(settings: Settings) -> CompiledStage:
        return compile_stage(configure(as_overrides(settings)), index, first.cluster)

    usable = first.cluster.usable_bytes
    fixed = first.state_bytes + shard_bytes(first.layout.shapes.variables)
    settings, trial = find_fit(first, fixed, usable, remedies, attempt)
    fits = trial.bytes_per_device <= usable
    return {"settings": as_overrides(settings), "bytes_per_device": trial.bytes_per_device, "fits": fits}


def _reply(**message: Any) -> None:
    print(json.dumps(message), flush=True)


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _reply(log=[record.levelno, record.getMessage()])


def main() -> None:
    request = pickle.load(sys.stdin.buffer)
    ARCHITECTURES.update(request["architectures"])
    for logger in map(logging.getLogger, ("jaxdna", "jaxdna_train")):
        logger.addHandler(_Relay())
        logger.setLevel(logging.INFO)
    try:
        _reply(plan=plan(request["config"], request["devices"], request["overrides"]))
    except (UserError, BackendError, OSError) as error:
        _reply(refusal=str(error))


if __name__ == "__main__":
    main()
