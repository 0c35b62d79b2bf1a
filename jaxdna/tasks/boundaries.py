"""Where LDARNet's tokens begin, in a genome's coordinates."""

import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray

from jaxdna.data.reference import Reference, Region
from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.batching import OnProgress, apply, run_windows
from jaxdna.tasks.shapes import window_lengths
from jaxdna.tasks.windows import Window, places

THRESHOLD = 0.5
"""A token begins at a base whose probability is above this."""
_BASES_AT_ONCE = 2**18


@dataclasses.dataclass(frozen=True)
class Track:
    """One region's probabilities that a token begins, which wait in a file."""

    region: Region
    file: IO[bytes]
    offset: int

    def read(self, start: int, stop: int) -> NDArray[np.float32]:
        """In the contig's coordinates, within the region."""
        self.file.seek(4 * (self.offset + start - self.region.start))
        return np.frombuffer(self.file.read(4 * (stop - start)), np.float32)

    def blocks(self) -> Iterator[Region]:
        contig, start, stop = self.region
        for first in range(start, stop, _BASES_AT_ONCE):
            yield Region(contig, first, min(first + _BASES_AT_ONCE, stop))


def check_model(module: MaskedModel, stage: int) -> None:
    if module.config.architecture != "ldarnet":
        raise UserError(
            f"only LDARNet learns where its tokens begin, and this model is {module.config.architecture}; "
            "give an LDARNet, such as a run of `jaxdna pretrain ldarnet-tiny`"
        )
    count = len(module.config.stages) - 1
    if not 0 <= stage < count:
        cure = f"choose 0 to {count - 1}" if count else "its layout has no inner stage"
        raise UserError(f"this model has no boundaries at stage {stage}; {cure}")


def merged(regions: Iterable[Region]) -> list[Region]:
    """In the genome's order, with those that overlap joined, since a track has one value for each base."""
    joined: list[Region] = []
    for region in sorted(regions, key=lambda region: (region.contig.offset, region.start)):
        if joined and joined[-1].contig == region.contig and region.start < joined[-1].stop:
            joined[-1] = joined[-1]._replace(stop=max(joined[-1].stop, region.stop))
        elif region.stop > region.start:
            joined.append(region)
    return joined


@contextlib.contextmanager
def boundary_tracks(
    module: MaskedModel,
    variables: PyTree,
    genome: Reference,
    regions: Sequence[Region],
    stage: int = 0,
    on_progress: OnProgress | None = None,
) -> Iterator[list[Track]]:
    """Runs the model over the plus strand of each region. The tracks last until the block ends."""
    context, lengths = module.config.context, [region.stop - region.start for region in regions]

    def windows() -> Iterator[Window]:
        for contig, start, stop in regions:
            for place in places(stop - start, context):
                bases = genome.fetch(contig, start + place.start, start + place.stop)
                yield place.window(module.tokenizer.encode(bases))

    forward, expected = functools.partial(_forward, stage=stage), window_lengths(lengths, context)
    with tempfile.TemporaryFile() as file:
        for window, row in run_windows(forward, module, variables, windows(), on_progress, expected=expected):
            file.write(row[window.own].tobytes())
        offsets = itertools.accumulate(lengths, initial=0)
        yield [Track(region, file, offset) for region, offset in zip(regions, offsets, strict=False)]


def count_tokens(tracks: Iterable[Track]) -> int:
    blocks = (track.read(start, stop) for track in tracks for _, start, stop in track.blocks())
    return sum(int(np.count_nonzero(block > THRESHOLD)) for block in blocks)


def _forward(module: MaskedModel, variables: PyTree, ids: Array, labels: Array, stage: int) -> Array:
    return apply(module, variables, ids).routing[f"probability.{stage}"]
