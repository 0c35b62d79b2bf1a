"""`jaxdna.benchmark`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from jaxdna.jobs.opening import ModelSource, open_model
from jaxdna.progress import ProgressBar, no_progress_bar
from jaxdna_train.benchmarking.running import Benchmark
from jaxdna_train.benchmarking.suites import find_suite
from jaxdna_train.benchmarking.table import TABLE


def benchmark(
    model: ModelSource,
    suite: str,
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    tasks: str | Sequence[str] = (),
    method: Literal["finetune", "probe"] = "finetune",
    recipe: str = "default",
    progress: ProgressBar = no_progress_bar,
    **settings: Any,
) -> dict[str, Any]:
    """Runs the tasks of gue, genomic-benchmarks, nt or nt-revised that lie in `folder`.

    It returns a row for each task under `tasks`, and their `mean`. `settings` are those of
    `finetune` or `probe`. With `out`, finished runs are kept there and never repeated.
    """
    kept = None if out is None else Path(out).expanduser()
    job = Benchmark(find_suite(suite), Path(folder).expanduser(), method, recipe, settings, kept, progress)
    chosen = job.tasks([tasks] if isinstance(tasks, str) else tasks)
    return job.run(open_model(model), chosen) | ({"out": str(kept / TABLE)} if kept else {})
