"""An experiment's figures for each seed, as a table, a JSON file and a plot."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.config import Experiment, Panel
from experiments.runs import TRAINING, VERSION, Run
from jaxdna.tasks.result_tables import new_file

Results = Mapping[str, Sequence[Mapping[str, Any]]]
"""For each variant, each seed's results."""

_COSTS = {"parameters": "{:,.0f}", "steps": "{:,.0f}", "flops": "{:.2e}"}


def write_report(experiment: Experiment, runs: Mapping[str, Sequence[Run]], stem: Path) -> str:
    """Writes `stem` with three suffixes from whatever is finished, and returns the table."""
    results = {name: [run.results() for run in seeds] for name, seeds in runs.items()}
    waiting = sum(
        name not in run.results() for seeds in runs.values() for run in seeds for name in run.measures
    )
    text = table(experiment, results) + (
        f"\n{waiting} measurements are still to be taken.\n" if waiting else ""
    )
    with new_file(stem.with_suffix(".md")) as partial:
        partial.write_text(text, encoding="utf-8")
    with new_file(stem.with_suffix(".json")) as partial:
        partial.write_text(json.dumps({"version": VERSION, "variants": results}))
    with new_file(stem.with_suffix(".png")) as partial:
        _plot(experiment, results).savefig(partial, format="png", dpi=90)
    return text


def look_up(node: Any, path: str) -> Any:
    """What lies at keys joined by slashes, or None. At a list, `*` gives a list."""
    key, _, rest = path.partition("/")
    if not key or node is None:
        return node
    if isinstance(node, list):
        return [look_up(row, rest) for row in node] if key == "*" else look_up(node[int(key)], rest)
    return look_up(node.get(key), rest)


def _values(seeds: Sequence[Mapping[str, Any]], path: str) -> np.ndarray:
    return np.array([value for seed in seeds if (value := look_up(seed, path)) is not None], float)


def table(experiment: Experiment, results: Results) -> str:
    """Markdown, with the seeds' mean, standard deviation and number."""
    rows = [["", *results], ["---"] * (len(results) + 1)]
    for key, form in _COSTS.items():
        found = [_values(seeds, f"{TRAINING}/{key}") for seeds in results.values()]
        rows.append(
            [
                key.capitalize().replace("Flops", "FLOPs"),
                *(form.format(x.mean()) if x.size else "" for x in found),
            ]
        )
    for panel in experiment.panels:
        found = [_values(seeds, panel.figure) for seeds in results.values()]
        if any(values.ndim == 1 and values.size for values in found):
            rows.append([f"{panel.title}, {panel.label}", *map(_spread, found)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _spread(values: np.ndarray) -> str:
    if len(values) < 2:
        return "".join(f"{value:.3f} (1)" for value in values)
    deviation = values.std(ddof=1)
    digits = 4 if deviation < 0.001 else 3
    return f"{values.mean():.{digits}f} ± {deviation:.{digits}f} ({len(values)})"


def _plot(experiment: Experiment, results: Results) -> Figure:
    count = len(experiment.panels)
    columns = min(count, 3 if count != 4 else 2)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(4.3 * columns, 3.2 * rows), layout="constrained")
    for index, panel in enumerate(experiment.panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        _draw(axes, panel, results)
        axes.set_title(panel.title, fontsize="medium")
        axes.set(xlabel=panel.along_label, ylabel=panel.label)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _draw(axes: Axes, panel: Panel, results: Results) -> None:
    """A dot or a thin line for each seed, and a bold mark for their mean."""
    ticks: dict[float, str] = {}
    for number, (name, seeds) in enumerate(results.items()):
        values, color = _values(seeds, panel.figure), f"C{number}"
        if not values.size:
            continue
        along = _values(seeds, panel.along)[0] if panel.along else len(ticks)
        if values.ndim > 1:
            axes.plot(along, values.T, color=color, lw=0.5, alpha=0.5)
            axes.plot(along, values.mean(axis=0), color=color, lw=1.5, label=name)
            axes.legend(frameon=False, fontsize="small")
        else:
            axes.plot([along] * len(values), values, "o", color=color, ms=4, alpha=0.7)
            axes.plot(along, values.mean(), "_", color=color, ms=24, mew=2)
            ticks[along] = f"{along:,.0f}" if panel.along else name.replace("-", "\n")
    if ticks and panel.along:
        axes.set_xscale("log")
        axes.minorticks_off()
    if ticks:
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.margins(x=0.4 / len(ticks))
    reference: Any = panel.reference
    if isinstance(reference, str):
        found = _values([seed for seeds in results.values() for seed in seeds], reference)
        reference = found.mean() if found.size else None
    if reference is not None:
        axes.axhline(reference, color="0.4", ls="--", lw=0.8)
