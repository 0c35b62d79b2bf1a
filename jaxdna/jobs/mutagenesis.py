"""`jaxdna.mutagenesis`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from jaxdna.errors import UserError
from jaxdna.jobs.opening import ModelSource, open_model
from jaxdna.progress import ProgressBar, ReadingBar, no_progress_bar, no_reading_bar
from jaxdna.tasks import mutagenesis as task
from jaxdna.tasks.head_logits import require_head
from jaxdna.tasks.inputs import Regions, Source
from jaxdna.tasks.marginals import choose_window
from jaxdna.tasks.mutation_plot import LONGEST_PLOT, PLOT_SUFFIXES, plot_map
from jaxdna.tasks.result_tables import TABLE_SUFFIXES, check_output, deliver
from jaxdna.tasks.scoring.variant_report import COLUMNS
from jaxdna.tasks.targets import HIDDEN, Target, open_targets


def mutagenesis(
    model: ModelSource,
    inputs: Source,
    *,
    regions: Regions | None = None,
    out: str | os.PathLike[str] | None = None,
    plot: str | os.PathLike[str] | None = None,
    by: Literal["auto", "likelihood", "head"] = "auto",
    label: str | None = None,
    window: int | None = None,
    column: str | None = None,
    progress: ProgressBar = no_progress_bar,
    reading_progress: ReadingBar = no_reading_bar,
) -> dict[str, Any]:
    """Scores every substitution in sequences, files, a mapping of ids to sequences, or their `regions`.

    A model with a head is scored by its output `label`, and any other by likelihood. A head reads each
    region alone, or widened to `window` bases. `plot` draws one region's logo and heat map.

    It returns counts, `table` (a dict of arrays with a row for each substitution) and `maps`, each with
    a (length, 4) array `scores`. With `out`, the rows are streamed to that file instead.
    """
    model = open_model(model)
    if by not in ("auto", "likelihood", "head"):
        raise UserError(f"Mutagenesis is by likelihood or by head, not by {by!r}.")
    uses_head = by == "head" or (by == "auto" and (model.head is not None or label is not None))
    if label is not None and not uses_head:
        raise UserError("A label names a head's output, and likelihood has none. Leave out --label or --by.")
    head = require_head(model.head) if uses_head else None
    output = task.choose_output(head, label) if head else 0
    label = head.config.labels[output] if head else None
    window = 0 if head and window is None else choose_window(model.module, window)
    file, picture = (None if path is None else Path(path).expanduser() for path in (out, plot))

    with reading_progress("Checking the input") as on_progress:
        targets = open_targets(inputs, regions, window, column, on_progress)
        for path, suffixes in ((file, TABLE_SUFFIXES), (picture, PLOT_SUFFIXES)):
            if path:
                check_output(path, suffixes, targets.files)
        longest = task.LONGEST_BY_HEAD if head else task.LONGEST_BY_LIKELIHOOD
        count, positions = _check(targets.read(), longest, picture is not None)

    with progress("Mutating bases", positions, 0) as advance:
        maps: Iterable[task.MutationMap]
        if head:
            widened = (task.widened(target, window) for target in targets.read())
            maps = task.by_head(model.module, model.variables, head, output, widened, advance)
        else:
            maps = task.by_likelihood(model.module, model.variables, targets.read(), window, advance)
        if picture or not file:
            maps = list(maps)
        result: dict[str, Any] = {
            "regions": count,
            "positions": positions,
            "by": "head" if head else "likelihood",
        }
        result |= {"label": label} if head else {"window": window}
        result |= deliver(file, COLUMNS, (row for found in maps for row in found.rows()))
    if picture:
        plot_map(next(iter(maps)), picture, label)
        result["plot"] = str(picture)
    return result if file else result | {"maps": maps}


def _check(targets: Iterable[Target], longest: int, for_plot: bool) -> tuple[int, int]:
    """Refuses what would stop the work halfway. Returns the numbers of targets and of positions."""
    count = positions = 0
    for target in targets:
        length = target.stop - target.start
        count, positions = count + 1, positions + length
        if not length or HIDDEN in target.text:
            raise UserError(f"The sequence {target.name!r} is empty or has a mask. Give all of its bases.")
        if length > longest:
            raise UserError(
                f"{target.name} has {length:,} bases to mutate, and the limit is {longest:,}. "
                f"Choose a part of it, as in --region {target.name}:1001-1200."
            )
    if for_plot and (count > 1 or positions > LONGEST_PLOT):
        raise UserError(
            f"A plot shows one region of up to {LONGEST_PLOT:,} bases, and the input has {count:,}, with "
            f"{positions:,} bases in all. Choose one with --region, or leave out --plot."
        )
    return count, positions
