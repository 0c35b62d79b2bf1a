"""A run for each seed and fold, their spread, and the best one's model."""

import logging
import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxdna.checkpoints.model_folder import read_checkpoint
from jaxdna.data.datasets import Dataset, describe
from jaxdna.model import Model
from jaxdna.progress import ProgressBar, no_progress_bar
from jaxdna.tasks.metrics import spread
from jaxdna.tasks.task_metrics import deciding_metric, merit
from jaxdna_train.finetuning.config import FinetuneConfig
from jaxdna_train.finetuning.fitting import Run
from jaxdna_train.finetuning.ledger import Ledger, model_fingerprint, open_ledger

logger = logging.getLogger(__name__)

Report = dict[str, Any]
WITHOUT_EFFECT = {"micro_batch", "remat", "unroll", "mesh"}
"""The settings that may change when a job resumes."""


class Finetuned(NamedTuple):
    model: Model
    """From the run that did best on validation data."""
    report: Report


def finetune(
    model: Model,
    folds: Sequence[Dataset],
    config: FinetuneConfig,
    out: Path | None = None,
    progress: ProgressBar = no_progress_bar,
) -> Finetuned:
    metric, data = deciding_metric(folds[0].task, config.metric), describe(folds[0])
    job = {"model": model_fingerprint(model), "dataset": folds[0].fingerprint()}
    with open_ledger(out, "finetune", job | config.model_dump(exclude=WITHOUT_EFFECT)) as ledger:
        reports: list[Report] = []
        chosen = None
        for tuned, report in each_run(model, folds, config, ledger, progress):
            reports.append(report)
            best = max(reports, key=lambda run: merit(run["dev"], metric))
            if best is report:
                chosen = tuned
                if out and tuned:
                    tuned.save(out / "runs" / report["name"])
            ledger.write(f"runs/{report['name']}", report)
            for run in reports:
                if out and run is not best:
                    shutil.rmtree(out / "runs" / run["name"], ignore_errors=True)
        result = data | summarise(reports, metric) | {"best_run": best["name"]}
        if out:
            if (out / "runs" / best["name"]).exists() and not (out / "model").exists():
                (out / "runs" / best["name"]).rename(out / "model")
            chosen = chosen or _reopen(model, out / "model")
            result["model"] = str(out / "model")
            ledger.write("result", result)
    assert chosen is not None
    return Finetuned(
        Model(chosen.module, jax.device_put(jax.device_get(chosen.variables)), chosen.head), result
    )


def each_run(
    model: Model, folds: Sequence[Dataset], config: FinetuneConfig, ledger: Ledger, progress: ProgressBar
) -> Iterator[tuple[Model | None, Report]]:
    """Each run's model and report. A run whose report is in the ledger is not repeated, and has no model."""
    metric = deciding_metric(folds[0].task, config.metric)
    for seed in range(config.seed, config.seed + config.seeds):
        for number, dataset in enumerate(folds, 1):
            name = f"seed-{seed}" + (f"-fold-{number}" if len(folds) > 1 else "")
            if (report := ledger.read(f"runs/{name}")) is not None:
                logger.info("%s is already finished", name)
                yield None, report | {split: _with_nan(report[split]) for split in _scored(report)}
                continue
            tuned, report = Run(model, dataset, config, seed).fit(name, progress)
            found = f"dev {metric} {report['dev'][metric]:.3f} at step {report['best_step']:,}"
            logger.info("%s: %s of %s, in %.0f s", name, found, f"{report['steps']:,}", report["seconds"])
            yield tuned, report


def summarise(reports: Sequence[Report], metric: str) -> Report:
    """`dev` and `test` hold the means over the runs."""
    spreads = {
        split: {name: spread([run[split][name] for run in reports]) for name in reports[0][split]}
        for split in _scored(reports[0])
    }
    means = {split: {name: x["mean"] for name, x in scores.items()} for split, scores in spreads.items()}
    runs = {
        run["name"]: {key: run[key] for key in ("steps", "best_step", "seconds")}
        | {split: {metric: run[split][metric]} for split in spreads}
        for run in reports
    }
    return means | ({"spread": spreads} if len(reports) > 1 else {}) | {"runs": runs}


def _scored(report: Report) -> list[str]:
    return [split for split in ("dev", "test") if split in report]


def _with_nan(scores: dict[str, float | None]) -> dict[str, float]:
    return {name: math.nan if value is None else value for name, value in scores.items()}


def _reopen(model: Model, folder: Path) -> Model:
    config, variables, head = read_checkpoint(folder)
    return Model(model.module.clone(config=config), variables, head)
