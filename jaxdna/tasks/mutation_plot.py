"""A saturation map as a logo above a heat map, wrapped into lines like an alignment."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from jaxdna.tasks.marginals import BASES
from jaxdna.tasks.mutagenesis import MutationMap
from jaxdna.tasks.result_tables import new_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.path import Path as Outline

PLOT_SUFFIXES = (".png", ".pdf", ".svg")
LONGEST_PLOT = 2000

_BASES_PER_LINE = 100
_COLOURS = ("#009e73", "#0072b2", "#e69f00", "#d55e00")


def logo_heights(found: MutationMap, by_likelihood: bool) -> NDArray[np.float64]:
    """By likelihood, each base's share of the position's bits. By a head, what losing the base costs."""
    if by_likelihood:
        log_shares = -np.nan_to_num(found.scores)
        log_shares -= np.logaddexp.reduce(log_shares, axis=1, keepdims=True)
        shares = np.exp(log_shares)
        return shares * (2 + (shares * log_shares).sum(axis=1, keepdims=True) / np.log(2))
    is_present = np.array(list(found.bases))[:, None] == np.array(list(BASES))
    return np.where(is_present, found.scores.sum(axis=1, keepdims=True) / 3, 0)


def plot_map(found: MutationMap, out: Path, label: str | None) -> None:
    """`label` names the head's output, and is None for a map by likelihood."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    length = len(found.bases)
    lines = -(-length // _BASES_PER_LINE)
    width = -(-length // lines)
    figure = Figure(figsize=(max(6, 2.2 + 0.12 * width), 0.7 + 2.1 * lines), layout="constrained")
    pairs = figure.subplots(2 * lines, 1, height_ratios=[1.3, 1] * lines).reshape(lines, 2)
    heights = logo_heights(found, label is None)
    low, high = min(heights.min(), 0), max(heights.sum(axis=1).max(), 0)
    limit = np.abs(np.nan_to_num(found.scores)).max() or 1
    colours = colormaps["RdBu_r"].with_extremes(bad="0.7")

    for first, (logo, heat) in zip(range(0, length, width), pairs, strict=True):
        line, left = slice(first, first + width), found.start + first + 0.5
        _draw_logo(logo, heights[line], left)
        logo.set(xlim=(left, left + width), xticks=[], ylabel="bits" if label is None else "mean score")
        logo.set_ylim(1.05 * low, 1.05 * high + 1e-6)
        logo.spines[["top", "right"]].set_visible(False)

        scores = found.scores[line]
        edges = left + np.arange(len(scores) + 1)
        mesh = heat.pcolormesh(edges, np.arange(5) - 0.5, scores.T, cmap=colours, vmin=-limit, vmax=limit)
        present = [
            (left + at + 0.5, BASES.index(base)) for at, base in enumerate(found.bases[line]) if base != "N"
        ]
        heat.plot(*np.reshape(present, (-1, 2)).T, ".", color="0.2", markersize=3)
        heat.set(xlim=(left, left + width), ylim=(3.5, -0.5), yticks=range(4), yticklabels=list(BASES))
        heat.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        heat.xaxis.set_major_formatter("{x:,.0f}")

    pairs[-1, 1].set_xlabel("position (a dot marks the reference base)")
    figure.colorbar(mesh, ax=pairs[0], label="score (red is damaging)", aspect=12, pad=0.01)
    measure = "likelihood" if label is None else f"the output {label[:40]!r}"
    region = f"{found.name[:60]}:{found.start + 1:,}-{found.start + length:,}"
    figure.suptitle(f"{region}, by {measure}", parse_math=False)
    with new_file(out) as partial:
        figure.savefig(partial, format=out.suffix[1:].lower(), dpi=150)


def _draw_logo(axes: "Axes", heights: NDArray[np.float64], left: float) -> None:
    """The tallest letter stands on top, and a negative one hangs upside down."""
    from matplotlib.collections import PathCollection
    from matplotlib.transforms import Affine2D

    outlines, colours = [], []
    for at, column in enumerate(heights):
        bottom = 0.0
        for base in np.argsort(np.abs(column)):
            if column[base]:
                placement = Affine2D().scale(0.9, column[base]).translate(left + at + 0.05, bottom)
                outlines.append(_letter(BASES[base]).transformed(placement))
                colours.append(_COLOURS[base])
                bottom += column[base]
    axes.add_collection(PathCollection(outlines, facecolors=colours, linewidths=0), autolim=False)


@functools.cache
def _letter(base: str) -> "Outline":
    """Its outline, filling the unit square."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import TextPath
    from matplotlib.transforms import BboxTransformFrom

    outline = TextPath((0, 0), base, prop=FontProperties(family="DejaVu Sans", weight="bold"))
    return outline.transformed(BboxTransformFrom(outline.get_extents()))
