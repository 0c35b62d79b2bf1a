"""`jaxdna.embed`."""

import logging
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxdna import presets
from jaxdna.errors import UserError
from jaxdna.jobs.opening import ModelSource, open_model
from jaxdna.progress import ProgressBar, ReadingBar, no_progress_bar, no_reading_bar
from jaxdna.tasks.embed import EmbedOptions, embed_rows, whole_embeddings
from jaxdna.tasks.embedding_formats import check_destination, write_embeddings
from jaxdna.tasks.inputs import Input, Regions, Source, open_input

logger = logging.getLogger(__name__)


def embed(
    model: ModelSource,
    inputs: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    regions: Regions | None = None,
    pool: Literal["mean", "max", "none"] | None = "mean",
    layer: int | None = None,
    strand: Literal["forward", "reverse", "both"] = "forward",
    column: str | None = None,
    progress: ProgressBar = no_progress_bar,
    reading_progress: ReadingBar = no_reading_bar,
) -> dict[str, Any]:
    """Embeds the records of files, a mapping of ids to sequences, or `regions` of either.

    It returns `ids` and `embeddings`, as `Model.embed` gives them. With `out`, an .npz or .parquet
    file, it streams them there and returns only the counts.
    """
    settings = {"pool": "none" if pool is None else pool, "layer": layer, "strand": strand}
    options = presets.validate(EmbedOptions, settings, "embed")
    file = None if out is None else Path(out).expanduser()
    if file:
        check_destination(file)
    model = open_model(model)
    with reading_progress("Checking the input") as on_progress:
        source = open_input(inputs, regions, column, on_progress)
    _check(source)
    assert source.lengths is not None
    counts = {"sequences": len(source.lengths), "bases": source.bases}

    with progress("Embedding bases", source.bases * len(options.strands), 0) as advance:
        rows = embed_rows(model.module, model.variables, source, options, advance)
        if file:
            check_destination(file, source.files)
            width = write_embeddings(file, rows, source.lengths, per_base=options.pool == "none")
            return {**counts, "width": width, "out": str(file)}
        ids, arrays = zip(*whole_embeddings(rows, options), strict=True)
    embeddings = list(arrays) if options.pool == "none" else np.stack(arrays)
    return {"ids": list(ids), "embeddings": embeddings, **counts, "width": arrays[0].shape[-1]}


def _check(source: Input) -> None:
    if source.first_empty is not None:
        place = source.files[0] if len(source.files) == 1 else "the input"
        raise UserError(f"{place}: the record {source.first_empty!r} has no bases to embed; remove it")
    if not source.lengths:
        raise UserError("there are no sequences to embed; give at least one")
    if source.repeated_ids:
        logger.warning(
            "duplicate ids: %s of the records repeat an earlier id; each gets its own row, in order",
            f"{source.repeated_ids:,}",
        )
