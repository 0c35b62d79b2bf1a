"""One table of a suite's results, beside the k-mer baseline and the published figures."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxdna.tasks.result_tables import write_table
from jaxdna_train.benchmarking.suites import Suite
from jaxdna_train.finetuning.ledger import Ledger

TABLE = "results.tsv"

_OWN = {"metric": str, "runs": int, "score": float, "std": float, "low": float, "high": float}
_MEANS = ("score", "dev", "kmer")


def results_table(suite: Suite, results: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """A row for each task, and the means over those that have a score.

    A source gets a mean only if it has a figure for every one of those tasks.
    """
    rows = {task: _row(suite, task, result) for task, result in results.items()}
    scored = [row for row in rows.values() if row["score"] is not None]
    columns = {name: [row[name] for row in scored] for name in (*_MEANS, *suite.sources)}
    means = {name: statistics.fmean(x) if x and None not in x else None for name, x in columns.items()}
    return {"tasks": rows, "mean": means | {"note": f"{len(scored)} of the {len(suite.published)} tasks"}}


def table_rows(table: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The tasks' rows and then the mean's, all with the same keys."""
    rows = [{"task": task, **row} for task, row in table["tasks"].items()]
    return [*rows, dict.fromkeys(rows[0]) | {"task": "mean", **table["mean"]}]


def save_table(out: Path, table: Mapping[str, Any], ledger: Ledger) -> None:
    rows = table_rows(table)
    columns = dict.fromkeys(rows[0], float) | {"task": str, "note": str} | _OWN
    write_table(out / TABLE, columns, (list(row.values()) for row in rows))
    ledger.write("results", table)


def _row(suite: Suite, task: str, result: Mapping[str, Any]) -> dict[str, Any]:
    metric = suite.metric_of(task)
    row: dict[str, Any] = dict.fromkeys([*_OWN, *_MEANS]) | {"metric": metric}
    if "test" in result:
        row |= {"runs": len(result.get("runs", [None])), "score": result["test"][metric]}
        row |= {"dev": result["dev"][metric], "kmer": result["kmer"]["test"][metric]}
    if "spread" in result:
        spread = result["spread"]["test"][metric]
        row |= {"std": spread["std"], "low": spread["interval"][0], "high": spread["interval"][1]}
    figures = suite.figures(task) if result.get("comparable", True) else dict.fromkeys(suite.sources)
    return row | figures | {"note": result.get("note")}
