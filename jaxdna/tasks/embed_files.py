"""Embedding the records of sequence files into one output file."""

import collections
import logging
from collections.abc import Iterator
from pathlib import Path

from jaxtyping import PyTree

from jaxdna.data.files import Paths, find_files
from jaxdna.data.sequences import Progress, read_sequences
from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.batching import OnProgress
from jaxdna.tasks.embed import EmbedOptions, embed
from jaxdna.tasks.embedding_formats import check_destination, write_embeddings
from jaxdna.tasks.survey import survey

logger = logging.getLogger(__name__)


def check(inputs: Paths, out: Path, column: str | None = None, on_progress: Progress | None = None) -> int:
    """Refuses whatever would stop `write` halfway or destroy its input. Returns the number of bases."""
    if out.exists() and any(map(out.samefile, find_files(inputs))):
        raise UserError(f"{out} is one of the inputs, and would be overwritten; write to another file")
    check_destination(out)
    found = survey(inputs, column, on_progress)
    if found.first_empty is not None:
        raise UserError(f"the input's record {found.first_empty!r} has no bases to embed; remove it")
    if found.repeated_ids:
        logger.warning(
            "duplicate ids: %s of the records repeat an earlier id; each gets its own row, in order",
            f"{found.repeated_ids:,}",
        )
    return found.bases


def write(
    module: MaskedModel,
    variables: PyTree,
    inputs: Paths,
    out: Path,
    options: EmbedOptions,
    column: str | None = None,
    on_progress: OnProgress | None = None,
) -> tuple[int, int]:
    """Writes a pooled row for each record of inputs that passed `check`. Returns their count and width."""
    waiting_ids: collections.deque[str] = collections.deque()

    def sequences() -> Iterator[str]:
        for record in read_sequences(inputs, column=column):
            waiting_ids.append(record.id)
            yield record.sequence

    rows = embed(module, variables, sequences(), options, on_progress)
    return write_embeddings(out, ((waiting_ids.popleft(), row) for row in rows))
