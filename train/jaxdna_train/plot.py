"""The loss plot that a run ends with."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxdna.atomic import whole_file
from jaxdna_train.metrics_log import Row

_MARKED = ("held_out/cross_entropy", "baseline/")


def plot_loss(rows: Sequence[Row], path: Path) -> None:
    """Training and held-out cross-entropy at the mask token, with each stage's baselines."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    stages = [list(stage) for _, stage in itertools.groupby(rows, key=lambda row: row["stage"])]
    for stage in stages:
        span = stage[0]["step"], stage[-1]["step"]
        axes.plot(*_series(stage, "cross_entropy"), color="C0", linewidth=0.8, alpha=0.7, label="training")
        if held_out := _series(stage, "held_out/cross_entropy"):
            axes.plot(*held_out, "o-", color="C1", label="held out")
        baselines = [key for key in stage[-1] if key.startswith("baseline/")]
        for key, style in zip(baselines, itertools.cycle(["--", ":", "-."])):
            axes.plot(
                span, [stage[-1][key]] * 2, style, color="0.3", label=key.replace("/", ": ").replace("_", " ")
            )
        if len(stages) > 1:
            axes.axvline(span[0], color="0.8", linewidth=0.8)
            axes.text(span[0], 1.01, stage[0]["stage"], transform=axes.get_xaxis_transform())

    if training := _series(rows, "cross_entropy"):
        marked = [x for row in rows for key, x in row.items() if x and key.startswith(_MARKED)]
        # The first steps, near ln(vocabulary), would flatten everything that follows.
        low, high = min([*training[1], *marked]), max([np.percentile(training[1], 95), *marked])
        margin = 0.15 * (high - low) + 1e-3
        axes.set_ylim(low - margin, high + margin)
    handles, labels = axes.get_legend_handles_labels()
    if unique := dict(zip(labels, handles, strict=True)):
        axes.legend(list(unique.values()), list(unique))
    axes.set(xlabel="step", ylabel="cross-entropy at the mask token (nats)")
    with whole_file(path) as file:
        figure.savefig(file, format="png", dpi=120)


def _series(rows: Sequence[Row], key: str) -> list[tuple[float, ...]]:
    """Steps and values, or an empty list. Zero stands for a batch with no masked base."""
    return list(zip(*((row["step"], row[key]) for row in rows if row.get(key)), strict=True))
