"""From the workers' rows to the checked results, their table and their chart."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.pieces import OURS, PIECES

VERSION = 1
WRONG = "its values differ from jaxdna's"
_SETTING = ("shape", "dtype", "device", "cores", "versions")


@dataclasses.dataclass
class Comparison:
    """One pass of one piece. Only a contender whose values agree with ours has a time."""

    piece: str
    pass_: str
    setting: dict[str, Any]
    flops: float | None = None
    floor_ms: float | None = None
    """On a CPU, what the useful FLOPs alone would take at the rate of a large matmul."""
    ms: dict[str, float] = dataclasses.field(default_factory=dict)
    differences: dict[str, float] = dataclasses.field(default_factory=dict)
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def sound(self) -> bool:
        return OURS in self.ms and WRONG not in self.left_out.values()

    @property
    def best_peer(self) -> str | None:
        return min((name for name in self.ms if not name.startswith(OURS)), key=self.ms.get, default=None)

    def speed_up(self, name: str) -> float:
        return self.ms[name] / self.ms[OURS]


def difference(theirs: Sequence[Sequence[float]], ours: Sequence[Sequence[float]]) -> float:
    """The largest relative error among several arrays; NaN if any value is not finite."""
    if list(map(len, theirs)) != list(map(len, ours)):
        return np.inf
    norm = np.linalg.norm
    return float(np.max([norm(np.subtract(a, b)) / norm(b) for a, b in zip(theirs, ours, strict=True)]))


def compare(rows: Iterable[Mapping[str, Any]]) -> list[Comparison]:
    passes: dict[tuple[str, str], dict[str, Mapping[str, Any]]] = {}
    for row in rows:
        passes.setdefault((row["piece"], row["pass"]), {})[row["contender"]] = row
    order = sorted(passes, key=lambda key: (list(PIECES).index(key[0]), key[1]))
    return [_compare(*key, passes[key]) for key in order]


def _compare(piece: str, pass_: str, rows: Mapping[str, Mapping[str, Any]]) -> Comparison:
    first, ours = next(iter(rows.values())), rows.get(OURS, {})
    versions = {name: version for row in rows.values() for name, version in row["versions"].items()}
    result = Comparison(piece, pass_, {key: first[key] for key in _SETTING} | {"versions": versions})
    result.flops, result.floor_ms = ours.get("flops"), ours.get("floor_ms")
    for name, row in sorted(rows.items(), key=lambda item: item[0] != OURS):
        if "left_out" in row:
            result.left_out[name] = row["left_out"]
        elif "values" not in ours:
            result.left_out[name] = "jaxdna has no values to check it against"
        else:
            result.differences[name] = difference(row["values"], ours["values"])
            if result.differences[name] <= row["tolerance"]:
                result.ms[name] = row["ms"]
            else:
                result.left_out[name] = WRONG
    return result


def table(comparisons: Sequence[Comparison]) -> str:
    lines = [
        "| Piece | Pass | Contender | ms | TFLOP/s | Over jaxdna's time | Difference |",
        "|---" * 7 + "|",
    ]
    notes = []
    for each in comparisons:
        for name, ms in each.ms.items():
            rate = f"{each.flops / ms / 1e9:.3g}" if each.flops else ""
            against = (
                ("", "") if name == OURS else (f"{each.speed_up(name):.2f}", f"{each.differences[name]:.0e}")
            )
            lines.append(f"| {' | '.join([each.piece, each.pass_, name, f'{ms:.4g}', rate, *against])} |")
        if each.floor_ms:
            notes.append(
                f"- {each.piece}, {each.pass_}: a dense matmul of as many FLOPs: {each.floor_ms:.4g} ms"
            )
        notes += [
            f"- {each.piece}, {each.pass_}: without {name}: {why}" for name, why in each.left_out.items()
        ]
    return "\n".join([*lines, "", *notes])


def write(comparisons: Sequence[Comparison], folder: Path) -> str:
    """Returns the table."""
    from benchmarks.chart import draw

    listed = [{key.rstrip("_"): value for key, value in vars(each).items()} for each in comparisons]
    for entry in listed:
        # JSON has no NaN.
        entry["differences"] = {key: x if np.isfinite(x) else None for key, x in entry["differences"].items()}
    (folder / "results.json").write_text(json.dumps({"version": VERSION, "results": listed}, indent=1) + "\n")
    text = table(comparisons)
    (folder / "results.md").write_text(text + "\n")
    draw([each for each in comparisons if each.best_peer], folder / "results.png")
    return text
