"""A bar for each pass of each piece: how many times faster jaxdna is than the best peer."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from benchmarks.results import Comparison

AHEAD, BEHIND = "#2b6cb0", "#c05621"


def draw(comparisons: Sequence[Comparison], path: Path) -> None:
    panels: dict[str, list[Comparison]] = {}
    for each in comparisons:
        panels.setdefault(f"{each.setting['device']}, {each.setting['dtype']}", []).append(each)
    figure = Figure(figsize=(9, 0.2 * len(comparisons) + 0.9 * len(panels) + 0.3), layout="constrained")
    if panels:
        heights = [len(rows) for rows in panels.values()]
        grid = figure.subplots(len(panels), squeeze=False, sharex=True, height_ratios=heights)
        for axes, (title, rows) in zip(grid[:, 0], panels.items(), strict=True):
            _panel(axes, title, rows)
    figure.savefig(path, dpi=100)


def _panel(axes: Axes, title: str, rows: Sequence[Comparison]) -> None:
    ratios = [each.speed_up(each.best_peer) for each in rows]
    names = [f"{each.piece.partition('/')[2]}, {each.pass_}" for each in rows]
    bars = axes.barh(names, ratios, color=[AHEAD if ratio >= 1 else BEHIND for ratio in ratios])
    labels = [f"{ratio:.2f}  {each.best_peer}" for ratio, each in zip(ratios, rows, strict=True)]
    axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.margins(x=0.35)
    axes.tick_params(labelsize=8, labelbottom=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_xlabel("The fastest peer's time over jaxdna's", fontsize=8)
