"""How often tokens begin around sites, against the same sites moved at random."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxdna.data.reference import Reference, Region
from jaxdna.data.sites import Sites
from jaxdna.tasks.boundaries import THRESHOLD, Track
from jaxdna.tasks.result_tables import new_file

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
SHUFFLES = 199
REACH = 2000
"""How far a shuffle moves a site. Staying near keeps the control in DNA of the same composition."""
NEAR = 2
"""The bases on each side of a site that count as on it."""
_PEAK_REACH = 10
_VALUES_AT_ONCE = 2**22


def enrichment(
    genome: Reference, tracks: Sequence[Track], sites: Sites, flank: int, seed: int
) -> dict[str, Any]:
    """Offsets run along each site's own strand. At 0 a token begins exactly at the site's point."""
    rng, radius = np.random.default_rng(seed), flank + sites.width
    # Boundaries and the places that could be one, for the true sites and then for each shuffle.
    counts, number = np.zeros((2, 1 + SHUFFLES, 2 * radius + 1), np.int64), 0
    for track in tracks:
        for block in track.blocks():
            plus, minus = sites.find(block)
            if len(plus) + len(minus):
                around = _Surroundings(genome, track, block, radius)
                counts += around.count(plus, rng) + around.count(minus, rng)[..., ::-1]
                number += len(plus) + len(minus)
    hits, chances = counts[..., sites.width :]
    summary = _summary(hits, chances, np.arange(-flank, radius + 1), sites.width)
    return {"sites": number, "width": sites.width, **summary}


class _Surroundings:
    def __init__(self, genome: Reference, track: Track, block: Region, radius: int) -> None:
        region, margin = track.region, REACH + radius + 2
        self._start, self._stop = (
            max(block.start - margin, region.start),
            min(block.stop + margin, region.stop),
        )
        known = np.frombuffer(genome.fetch(block.contig, self._start, self._stop).encode(), "S1") != b"N"
        # A sequence's first base always begins a token, so it says nothing; nor does a gap.
        counted = np.concatenate([[False], known[:-1] & known[1:]])
        marks = np.stack([counted & (track.read(self._start, self._stop) > THRESHOLD), counted])
        padded = np.pad(marks.astype(np.uint8), [(0, 0), (radius, radius + 1)])
        self._windows = sliding_window_view(padded, 2 * radius + 1, axis=1)

    def count(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        total = np.zeros((2, 1 + SHUFFLES, self._windows.shape[-1]), np.int64)
        step = max(1, _VALUES_AT_ONCE // total.size)
        for first in range(0, len(points), step):
            true = points[first : first + step, None]
            low, high = np.maximum(true - REACH, self._start), np.minimum(true + REACH, self._stop)
            moved = rng.integers(low, high, (len(true), SHUFFLES), endpoint=True)
            total += self._windows[:, np.hstack([true, moved]) - self._start].sum(axis=1, dtype=np.uint16)
        return total


def _summary(hits: np.ndarray, chances: np.ndarray, offsets: np.ndarray, width: int) -> dict[str, Any]:
    on, close = ((offsets >= -reach) & (offsets <= width + reach) for reach in (NEAR, _PEAK_REACH))
    if not (chances[0, on].any() and hits[1:, on].any()):
        return {}
    rates = hits / np.maximum(chances, 1)
    on_site = hits[:, on].sum(axis=1) / np.maximum(chances[:, on].sum(axis=1), 1)
    control = on_site[1:].mean()
    # Each shuffle picks its own best offset, so that the peak's p-value allows for the search.
    peaks = rates[:, close].max(axis=1)
    low, high = np.percentile(rates[1:], [2.5, 97.5], axis=0)
    return {
        "rate": float(on_site[0]),
        "control_rate": float(control),
        "fold": float(on_site[0] / control),
        "control_folds": (np.percentile(on_site[1:], [2.5, 97.5]) / control).tolist(),
        "p_value": float(np.mean(on_site >= on_site[0])),
        "peak_offset": int(offsets[close][rates[0, close].argmax()]),
        "peak_fold": float(peaks[0] / control),
        "peak_p_value": float(np.mean(peaks >= peaks[0])),
        "profile": {
            "offsets": offsets.tolist(),
            "rate": np.where(chances[0] > 0, rates[0], np.nan).tolist(),
            "control": rates[1:].mean(axis=0).tolist(),
            "control_low": low.tolist(),
            "control_high": high.tolist(),
        },
    }


def plot_enrichment(out: Path, results: Mapping[str, Mapping[str, Any]]) -> None:
    from matplotlib.figure import Figure

    columns = min(len(results), 2)
    rows = math.ceil(len(results) / columns)
    figure = Figure(figsize=(0.5 + 5.5 * columns, 0.8 + 2.6 * rows), layout="constrained")
    legend: dict[str, Any] = {}
    for index, (name, result) in enumerate(results.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        title = f"{name[:30]}: {result['sites']:,} sites"
        if profile := result.get("profile"):
            title += f", {result['fold']:.2f} times the control"
            offsets, band = profile["offsets"], (profile["control_low"], profile["control_high"])
            axes.axvspan(-NEAR, result["width"] + NEAR, color="C1", alpha=0.2, lw=0, label="on the site")
            axes.fill_between(offsets, *band, color="0.75", lw=0, label="95% of shuffled sites")
            axes.plot(offsets, profile["rate"], ".-", color="C0", lw=1, ms=3, label="true sites")
            axes.set(xlim=(offsets[0], offsets[-1]), ylim=(0, None))
            legend |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        axes.set_title(title, fontsize="medium", parse_math=False)
        axes.set(xlabel="bases downstream of the site", ylabel="share that begin a token")
    if legend:
        figure.legend(list(legend.values()), list(legend), loc="outside upper center", ncols=3, frameon=False)
    with new_file(out) as partial:
        figure.savefig(partial, format=out.suffix[1:].lower(), dpi=120)
