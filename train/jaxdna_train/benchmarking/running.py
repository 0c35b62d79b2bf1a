"""Each task of a suite in a folder of its own, so that several processes can share the work."""

import dataclasses
import fnmatch
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxdna import presets
from jaxdna.data.datasets import Dataset, describe, open_dataset
from jaxdna.data.splits import find_splits
from jaxdna.errors import UserError
from jaxdna.model import Model
from jaxdna.progress import ProgressBar
from jaxdna.tasks.kmer_baseline import kmer_baseline
from jaxdna.tasks.probe import ProbeOptions, probe
from jaxdna_train.benchmarking.suites import LDARNET_RATES, NT, OTHER_EDITION, Suite, edition_of
from jaxdna_train.benchmarking.table import results_table, save_table
from jaxdna_train.finetuning.config import FinetuneConfig, finetune_config
from jaxdna_train.finetuning.ledger import BusyError, Ledger, model_fingerprint, open_ledger
from jaxdna_train.finetuning.runs import WITHOUT_EFFECT, each_run, summarise

logger = logging.getLogger(__name__)

METHODS = ("finetune", "probe")


@dataclasses.dataclass(frozen=True)
class Benchmark:
    suite: Suite
    folder: Path
    method: str
    recipe: str
    settings: Mapping[str, Any]
    out: Path | None
    progress: ProgressBar

    def options(self, task: str | None = None) -> FinetuneConfig | ProbeOptions:
        if self.method not in METHODS:
            raise UserError(f"unknown method {self.method!r}; choose {' or '.join(METHODS)}")
        if self.method == "probe":
            return presets.validate(ProbeOptions, {"draws": 0, **self.settings}, "the probe's settings")
        settings: dict[str, Any] = dict(self.suite.protocol)
        if task:
            settings["metric"] = self.suite.metric_of(task)
        if task and self.suite is NT and self.recipe == "ldarnet":
            settings["learning_rate"] = LDARNET_RATES[task]
        return finetune_config(self.recipe, settings | dict(self.settings), "benchmark")

    def tasks(self, patterns: Sequence[str] = ()) -> list[str]:
        """Those in the folder that match a pattern, in full or by their last part."""
        present = [task for task in self.suite.published if (self.folder / task).is_dir()]
        if other := OTHER_EDITION.get(self.suite.name):
            for task in sorted(other.published.keys() - self.suite.published.keys()):
                if (self.folder / task).is_dir():
                    raise _mixed(self.folder / task, other)
        if not present:
            example = self.folder / next(iter(self.suite.published))
            raise UserError(f"{self.folder} holds no task of {self.suite.title}, such as {example}")
        chosen = []
        for pattern in patterns or ["*"]:
            spellings = (pattern, f"*/{pattern}", f"{pattern.rstrip('/')}/*")
            matches = [task for task in present if any(fnmatch.fnmatchcase(task, x) for x in spellings)]
            if not matches:
                raise UserError(f"{self.folder} has no task {pattern!r}, only {', '.join(present)}")
            chosen += matches
        return list(dict.fromkeys(chosen))

    def run(self, model: Model, tasks: Sequence[str]) -> dict[str, Any]:
        job = {"suite": self.suite.name, "method": self.method, "model": model_fingerprint(model)}
        job |= self.options().model_dump(exclude=WITHOUT_EFFECT | {"seeds"})
        # Only looking at the folder and writing the table take turns.
        with open_ledger(self.out, "benchmark", job, shared=True):
            pass
        results: dict[str, dict[str, Any]] = {}
        for task in tasks:
            results[task] = self._task(model, task)
            with open_ledger(self.out, "benchmark", job, shared=True) as ledger:
                table = results_table(self.suite, self._all_results(ledger, results))
                if self.out:
                    save_table(self.out, table, ledger)
        return {"suite": self.suite.name, "method": self.method} | table

    def _all_results(self, ledger: Ledger, own: Mapping[str, Any]) -> dict[str, Any]:
        found = {task: ledger.read(f"tasks/{task}/result") or own.get(task) for task in self.suite.published}
        for task in self.tasks():
            found[task] = found[task] or self._unusable(task)
        return {task: result for task, result in found.items() if result}

    def _unusable(self, task: str) -> dict[str, str] | None:
        found = find_splits(self.folder / task)
        missing = [split for split in ("train", "test") if split not in found]
        return {"note": f"no {missing[0]} split"} if missing else None

    def _task(self, model: Model, task: str) -> dict[str, Any]:
        if unusable := self._unusable(task):
            logger.warning("%s has %s, and is left out", self.folder / task, unusable["note"])
            return unusable
        options = self.options(task)
        count = options.folds if isinstance(options, FinetuneConfig) else 1
        folds = open_dataset(self.folder / task, "classes", folds=count)
        note = self._check_edition(task, folds[0])
        job = {"dataset": folds[0].fingerprint(), "recipe": self.recipe}
        try:
            with open_ledger(self.out and self.out / "tasks" / task, "benchmark-task", job) as ledger:
                logger.info("%s", task)
                result = describe(folds[0]) | self._scores(model, task, folds, options, ledger) | note
                ledger.write("result", result)
        except BusyError:
            logger.info("%s is being run by another process", task)
            return {"note": "running elsewhere"}
        return result

    def _scores(
        self,
        model: Model,
        task: str,
        folds: list[Dataset],
        options: FinetuneConfig | ProbeOptions,
        ledger: Ledger,
    ) -> dict[str, Any]:
        metric = self.suite.metric_of(task)
        if isinstance(options, ProbeOptions):
            scores = ledger.read("probe") or probe(
                model.module, model.variables, folds[0], options, metric, self.progress
            )
            ledger.write("probe", scores)
        else:
            reports = []
            for _, report in each_run(model, folds, options, ledger, self.progress):
                ledger.write(f"runs/{report['name']}", report)
                reports.append(report)
            scores = summarise(reports, metric)
        baseline = ledger.read("kmer") or kmer_baseline(folds[0], metric).scores
        ledger.write("kmer", baseline)
        return scores | {"kmer": baseline}

    def _check_edition(self, task: str, dataset: Dataset) -> dict[str, Any]:
        if self.suite.name not in OTHER_EDITION:
            return {}
        edition = edition_of(task, len(dataset.train) + len(dataset.dev), len(dataset.test or ()))
        if edition is None:
            return {"note": "not the published number of rows", "comparable": False}
        if edition is not self.suite:
            raise _mixed(self.folder / task, edition)
        return {}


def _mixed(folder: Path, edition: Suite) -> UserError:
    return UserError(
        f"{folder} is one of {edition.title}, and the two editions' scores do not compare. "
        f"Keep each in a folder of its own, and run this one as the suite {edition.name}."
    )
