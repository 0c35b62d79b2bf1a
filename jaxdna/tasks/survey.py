"""A first pass over sequence files. It is far quicker than a model, so bad input is refused early."""

import array
import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxdna.data.files import Paths
from jaxdna.data.sequences import Progress, read_pieces


@dataclasses.dataclass(frozen=True)
class Survey:
    lengths: Sequence[int]
    """Of each record."""
    repeated_ids: int
    """How many records have the id of an earlier one."""
    first_empty: str | None
    """The id of the first record that has no bases."""

    @property
    def bases(self) -> int:
        return sum(self.lengths)


def survey(paths: Paths, column: str | None = None, on_progress: Progress | None = None) -> Survey:
    first_empty, still_empty = None, None
    lengths, id_hashes = array.array("q"), array.array("q")
    for piece in read_pieces(paths, column=column, on_progress=on_progress):
        if piece.is_first:
            lengths.append(0)
            id_hashes.append(hash(piece.id))
            first_empty, still_empty = first_empty or still_empty, piece.id
        if piece.bases:
            lengths[-1] += len(piece.bases)
            still_empty = None
    return Survey(lengths, len(id_hashes) - len(np.unique(id_hashes)), first_empty or still_empty)
