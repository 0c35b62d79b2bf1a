"""A run's folder: what lies where, and the checks that keep two runs from mixing in it."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
from flax import traverse_util

from jaxdna.atomic import PARTIAL_SUFFIX, whole_file
from jaxdna.errors import UserError
from jaxdna.layers.execution import Execution
from jaxdna_train import hosts
from jaxdna_train.checkpoints import saved_steps
from jaxdna_train.config import RunConfig
from jaxdna_train.text_log import logging_to

FORMAT_VERSION = 1

# Sources are compared by content, not by path.
_PATHS = {"root", "sources"}
# These change speed and memory, or rounding at most. So does the mesh.
_FREE_KEYS = {"data": {"micro_batch", *_PATHS}, "execution": set(Execution.model_fields) - {"dtype"}}
_DIFFERENCES_SHOWN = 8


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"
        self.stages = path / "stages"
        self.metrics = path / "metrics.jsonl"
        self.tensorboard = path / "tensorboard"
        self.plot = path / "loss.png"
        self.result = path / "result.json"

    def run_under_way(self) -> dict[str, Any] | None:
        """The record of the run in this folder, if it has saved anything. Refuses other folders."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file; --out takes a folder")
        if not self.record.exists():
            others = sorted(path.name for path in self.path.glob("*") if not path.name.startswith("."))
            if others:
                raise UserError(
                    f"{self.path} is not a run's folder and is not empty (it holds {others[0]}); "
                    "give --out a new folder"
                )
            return None
        try:
            record = json.loads(self.record.read_bytes())
            version, _ = record["format_version"], record["data_fingerprints"]
        except (ValueError, KeyError, TypeError):
            raise UserError(
                f"{self.record} is damaged, or is not jaxdna's; give --out a new folder"
            ) from None
        if version != FORMAT_VERSION:
            raise UserError(
                f"{self.record} has format version {version}, not {FORMAT_VERSION}; upgrade jaxdna"
            )
        return record if saved_steps(self.checkpoints) or self.model.exists() else None

    def refuse_another_run(self, config: RunConfig, fingerprints: Mapping[str, str] | None = None) -> None:
        """Compares the config, and each stage's data if given, with the run under way."""
        record = self.run_under_way()
        if record is None:
            return
        cure = f"or give --out a new folder (with --init {self.path} to go on from this run's model)"
        before, now = record["fixed_settings"], _fixed_settings(config)
        keys = [key for key in before | now if before.get(key) != now.get(key)]
        # Under another architecture or other stages nearly every key differs, and says nothing more.
        keys = [key for key in keys if key in ("model.architecture", "stages")] or keys
        if keys:
            listed = [
                f"{key} was {json.dumps(before.get(key))} and is now {json.dumps(now.get(key))}"
                for key in keys
            ]
            if len(listed) > _DIFFERENCES_SHOWN:
                listed[_DIFFERENCES_SHOWN:] = [f"{len(listed) - _DIFFERENCES_SHOWN} more"]
            raise UserError(
                f"{self.path} holds a run with a different config: {'; '.join(listed)}. "
                f"Resume it with its own settings, {cure}"
            )
        for stage, fingerprint in (fingerprints or {}).items():
            if fingerprint != record["data_fingerprints"][stage]:
                which = f" of stage {stage}" if config.stages else ""
                raise UserError(
                    f"the data{which} has changed since the run in {self.path} began: its sequences, "
                    f"intervals or weights differ from those of the sources in {self.record}. "
                    f"Resume it with its own data, {cure}"
                )

    @contextlib.contextmanager
    def claim(self, config: RunConfig, fingerprints: Mapping[str, str]) -> Iterator[None]:
        """Holds the folder for this run's hosts. The system drops the lock when the lead dies."""
        with contextlib.ExitStack() as stack:
            with hosts.together():
                if hosts.is_lead():
                    stack.enter_context(self._locked(config, fingerprints))
            if not hosts.all_see(self.path):
                raise UserError(
                    f"not every host sees {self.path}; give all the same --out, on a shared file system"
                )
            yield

    @contextlib.contextmanager
    def _locked(self, config: RunConfig, fingerprints: Mapping[str, str]) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"another live run is using {self.path}; wait for it, stop it, or give --out a new folder"
            ) from None
        with lock:
            self.refuse_another_run(config, fingerprints)
            for partial in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                if partial.is_file():
                    partial.unlink()
            record = {
                "format_version": FORMAT_VERSION,
                "config": config.model_dump(mode="json"),
                "fixed_settings": _fixed_settings(config),
                "data_fingerprints": dict(fingerprints),
            }
            write_json(self.record, record)
            with logging_to(self.path / "train.log"):
                yield


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    with whole_file(path) as file:
        file.write_text(json.dumps(values, indent=2) + "\n")


def common_settings(config: RunConfig) -> dict[str, Any]:
    """What all hosts must agree on. Each may have its own copy of the data."""
    return config.model_dump(mode="json", exclude={"data": _PATHS, "stages": {"__all__": {"data": _PATHS}}})


def _fixed_settings(config: RunConfig) -> dict[str, Any]:
    """Every setting that can change the result, by the key that `--set` takes."""
    settings = config.model_dump(mode="json", include={"model", "init", "seed"})
    settings["stages"] = [stage.name for stage in config.stages]
    for stage in config.plan:
        sections = stage.model_dump(mode="json", exclude={"name": True, **_FREE_KEYS})
        settings |= {f"stages.{stage.name}": sections} if config.stages else sections
    return traverse_util.flatten_dict(settings, sep=".")
