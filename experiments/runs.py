"""Training and measuring one variant with one seed. Each result is saved as soon as it is known."""

import dataclasses
import hashlib
import json
import logging
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

import jaxdna
from experiments import genomes, measures
from experiments.config import Experiment, Measure, run_config, training_bases, training_flops
from jaxdna.errors import UserError
from jaxdna.tasks.result_tables import new_file
from jaxdna_train import pretrain
from jaxdna_train.metrics_log import read_rows

logger = logging.getLogger("jaxdna.experiments")

VERSION = 1
TRAINING = "training"
"""The name of what pre-training itself reports, beside the measures."""

Result = dict[str, Any]


@dataclasses.dataclass
class Run:
    """Its folder is named by its settings, so experiments share equal runs, and a change starts anew."""

    experiment: Experiment
    name: str
    seed: int
    out: Path

    def __post_init__(self) -> None:
        self.variant = self.experiment.variants[self.name]
        self.config = run_config(self.experiment, self.variant, self.seed)
        deciding = self.config.model_dump(mode="json", exclude_defaults=True, exclude={"log", "checkpoint"})
        digest = _digest([deciding, self.variant.trained])
        self.folder = self.out / "runs" / f"{self.config.model.architecture}-{digest}"

    @property
    def measures(self) -> dict[str, Measure]:
        return {name: x for name, x in self.experiment.measures.items() if name not in self.variant.skip}

    def results(self) -> dict[str, Result]:
        """Those that are saved."""
        files = {name: self._file(name) for name in (TRAINING, *self.measures)}
        return {name: _read(file) for name, file in files.items() if file.exists()}

    def train(self, data: Path) -> None:
        if self.variant.trained and not (self._file(TRAINING).exists() and self._model.exists()):
            self._save(TRAINING, lambda: self._pretrain(data))

    def measure(self, name: str, data: Path) -> None:
        if self.variant.trained:
            model = jaxdna.load(self._model)
        else:
            model = jaxdna.create(self.config.model, self.seed)
        self._save(name, lambda: measures.take(self.measures[name], model, data, self.seed))

    @property
    def _model(self) -> Path:
        return self.folder / "pretraining" / "model"

    def _pretrain(self, data: Path) -> Result:
        for source in {source.path for stage in self.config.plan for source in stage.data.sources}:
            genomes.prepare(source, data, self.out / "stores")
        # Measures of weights that were lost would not be those of the new ones.
        for file in self.folder.glob("*.json"):
            file.unlink()
        sections = self.config.model_dump(mode="json", exclude_none=True)
        summary = pretrain(sections, self._model.parent, overrides={"data.root": str(self.out / "stores")})
        rows = list(read_rows(self._model.parent / "metrics.jsonl"))
        # LDARNet's cost follows its chunks, whose number is the inverse of the compression.
        report = {
            key: statistics.harmonic_mean([row[key] for row in rows[1:] or rows])
            for key in {"compression"} & set(rows[0])
        }
        return {
            **{key: summary[key] for key in ("parameters", "steps", "skipped_steps")},
            **report,
            "context": self.config.plan[-1].data.length,
            "bases": sum(training_bases(self.config)),
            "flops": training_flops(self.config, report),
            "curve": {key: [round(row[key], 4) for row in rows] for key in ("step", "cross_entropy")},
        }

    def _file(self, name: str) -> Path:
        if name == TRAINING:
            return self.folder / f"{name}.json"
        return self.folder / f"{name}-{_digest(self.measures[name].model_dump())}.json"

    def _save(self, name: str, compute: Callable[[], Result]) -> None:
        start = time.perf_counter()
        result = compute()
        seconds = round(time.perf_counter() - start, 1)
        record = {"version": VERSION, "device": jax.devices()[0].device_kind, "seconds": seconds, **result}
        with new_file(self._file(name)) as partial:
            partial.write_text(json.dumps(record))
        logger.info("%s, seed %d: %s took %.0f s", self.name, self.seed, name, seconds)


def _read(file: Path) -> Result:
    result = json.loads(file.read_bytes())
    if result["version"] != VERSION:
        raise UserError(
            f"{file} has version {result['version']}, and this code reads {VERSION}; use a new --out"
        )
    return result


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
