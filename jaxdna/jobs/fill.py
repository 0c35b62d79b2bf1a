"""`jaxdna.fill`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from jaxdna.errors import UserError
from jaxdna.jobs.opening import ModelSource, open_model
from jaxdna.progress import ProgressBar, ReadingBar, no_progress_bar, no_reading_bar
from jaxdna.tasks import fill as task
from jaxdna.tasks.inputs import Regions, Source
from jaxdna.tasks.result_tables import TABLE_SUFFIXES, check_output, deliver
from jaxdna.tasks.targets import HIDDEN, Target, open_targets

MOST_IN_MEMORY = 1_000_000


def fill(
    model: ModelSource,
    inputs: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    regions: Regions | None = None,
    strand: Literal["forward", "both"] = "forward",
    column: str | None = None,
    progress: ProgressBar = no_progress_bar,
    reading_progress: ReadingBar = no_reading_bar,
) -> dict[str, Any]:
    """The probabilities of A, C, G and T at each `<mask>`, or at each N of a sequence that has no mask.

    `inputs` are sequences, files, or a mapping of ids to sequences. With `regions`, those are masked instead.
    It returns counts and `table`, a dict of arrays with a row for each masked base. With `out`, the rows
    are streamed to that file instead, which more than a million rows need.
    """
    if strand not in ("forward", "both"):
        raise UserError(f"The strand must be forward or both, not {strand!r}.")
    model, file = open_model(model), None if out is None else Path(out).expanduser()
    context = model.config.context

    def hidden() -> Iterator[Target]:
        for target in targets.read():
            yield task.hide_marked(target) if regions is None else task.hide_region(target, context)

    with reading_progress("Checking the input") as on_progress:
        targets = open_targets(inputs, regions, context, column, on_progress)
        if file:
            check_output(file, TABLE_SUFFIXES, targets.files)
        sequences = masked = 0
        for target in hidden():
            sequences, masked = sequences + 1, masked + target.text.count(HIDDEN)
    if not masked:
        raise UserError("No base is masked. Write N or <mask> for each base to fill, or give a --region.")
    if not file and masked > MOST_IN_MEMORY:
        raise UserError(f"{masked:,} bases are masked, which is too many to show. Name a file with --out.")

    def rows() -> Iterator[tuple[Any, ...]]:
        for filled in task.fill(model.module, model.variables, hidden(), strand == "both"):
            advance(len(filled.positions))
            yield from filled.rows()

    with progress("Filling bases", masked, 0) as advance:
        return {"sequences": sequences, "masked": masked, **deliver(file, task.COLUMNS, rows())}
