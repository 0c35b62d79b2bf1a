"""A first pass over sequence files. It is far quicker than a model, so bad input is refused early."""

import array
import dataclasses

import numpy as np

from jaxdna.data.files import Paths
from jaxdna.data.sequences import Progress, read_pieces


@dataclasses.dataclass(frozen=True)
class Survey:
    bases: int
    repeated_ids: int
    """How many records have the id of an earlier one."""
    first_empty: str | None
    """The id of the first record that has no bases."""


def survey(paths: Paths, column: str | None = None, on_progress: Progress | None = None) -> Survey:
    bases, first_empty, still_empty = 0, None, None
    id_hashes = array.array("q")
    for piece in read_pieces(paths, column=column, on_progress=on_progress):
        if piece.is_first:
            id_hashes.append(hash(piece.id))
            first_empty, still_empty = first_empty or still_empty, piece.id
        if piece.bases:
            bases, still_empty = bases + len(piece.bases), None
    return Survey(bases, len(id_hashes) - len(np.unique(id_hashes)), first_empty or still_empty)
