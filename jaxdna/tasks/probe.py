"""The frozen linear probe of HybridMoE's model card, on any layer."""

import dataclasses
import logging
from typing import Any, Literal

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray
from pydantic import NonNegativeInt
from sklearn.preprocessing import StandardScaler

from jaxdna.data.datasets import Dataset, Split
from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.progress import ProgressBar, no_progress_bar
from jaxdna.tasks import metrics
from jaxdna.tasks.bootstrap import intervals
from jaxdna.tasks.embed import EmbedOptions, embed
from jaxdna.tasks.linear import fit_linear
from jaxdna.tasks.task_metrics import deciding_metric

logger = logging.getLogger(__name__)

_CANDIDATES = (0.01, 0.1, 1.0, 10.0)


class ProbeOptions(EmbedOptions):
    pool: Literal["mean", "max"] = "mean"
    max_rows: NonNegativeInt = 20_000
    max_bases: NonNegativeInt = 1024
    """The card's limits on training rows and on a sequence's length. 0 is no limit."""
    draws: NonNegativeInt = 1000
    """Of the bootstrap. 0 gives no intervals."""
    seed: NonNegativeInt = 0


def probe(
    module: MaskedModel,
    variables: PyTree,
    dataset: Dataset,
    options: ProbeOptions,
    metric: str | None = None,
    progress: ProgressBar = no_progress_bar,
) -> dict[str, Any]:
    if dataset.task == "per-base":
        raise UserError("a probe takes labels of whole sequences; for labels of bases, use `finetune`")
    metric, sample = deciding_metric(dataset.task, metric), _sample(dataset.train, options)
    if dataset.task == "classes" and len(set(sample.targets)) < 2:
        raise UserError(f"the probe's {len(sample):,} training rows hold only one class; raise --max-rows")
    report: dict[str, Any] = {"rows_used": len(sample), "sequences_cut": 0}
    if len(sample) < len(dataset.train):
        logger.info("The probe trains on %s random rows; --max-rows 0 takes all", f"{len(sample):,}")
    dataset = dataclasses.replace(dataset, train=sample)

    whole = [sequence for split in dataset.splits.values() for sequence in split.sequences]
    sequences = [sequence[: options.max_bases or None] for sequence in whole]
    if cut := sum(len(a) < len(b) for a, b in zip(sequences, whole, strict=True)):
        report["sequences_cut"] = cut
        logger.warning(
            "the probe reads only the first %d bases of %d longer sequences; --max-bases 0 reads them whole",
            options.max_bases,
            cut,
        )
    with progress("Embedding bases", sum(map(len, sequences)) * len(options.strands), 0) as advance:
        embeddings = np.stack(list(embed(module, variables, sequences, options, advance)))
    scaled = StandardScaler(copy=False).fit(embeddings[: len(sample)]).transform(embeddings)
    ends = np.cumsum([len(split) for split in dataset.splits.values()])[:-1]
    fit = fit_linear(
        dataset, dict(zip(dataset.splits, np.split(scaled, ends), strict=True)), _CANDIDATES, metric
    )
    report |= {"c": fit.c, **fit.scores}
    if dataset.test and options.draws:
        truth, outputs = dataset.test.targets, fit.outputs["test"]
        report["intervals"] = intervals(
            lambda drawn: _headline(dataset, truth[drawn], outputs[drawn]),
            len(truth),
            draws=options.draws,
            seed=options.seed,
        )
    return report


def _sample(split: Split, options: ProbeOptions) -> Split:
    if not 0 < options.max_rows < len(split):
        return split
    return split.take(
        np.sort(np.random.default_rng(options.seed).permutation(len(split))[: options.max_rows])
    )


def _headline(dataset: Dataset, truth: NDArray[Any], outputs: NDArray[Any]) -> dict[str, float]:
    """The figures that get an interval. All of them, a thousand times, would take longer than the probe."""
    if dataset.task == "classes":
        predicted = outputs.argmax(axis=1)
        found = {"mcc": metrics.mcc(truth, predicted), "accuracy": float(np.mean(truth == predicted))}
        return found | ({"auroc": metrics.auroc(truth, outputs[:, 1])} if len(dataset.labels) == 2 else {})
    name, measure = ("pearson", metrics.pearson) if dataset.task == "regression" else ("auroc", metrics.auroc)
    return {name: metrics.mean_over_columns(measure, truth, outputs)}
