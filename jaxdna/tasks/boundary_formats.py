"""Learned tokens as BED, and the probability that one begins as bigWig."""

import gzip
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdna.data.reference import Reference
from jaxdna.errors import UserError
from jaxdna.tasks.boundaries import THRESHOLD, Track
from jaxdna.tasks.result_tables import new_file

VERSION = 1
BED_SUFFIXES = (".bed", ".bed.gz")
BIGWIG_SUFFIXES = (".bw", ".bigwig")
_LONGEST_NAME = 32


def write_bed(out: Path, genome: Reference, tracks: Sequence[Track]) -> None:
    """BED5. The name is the token's first bases, and the score is its probability in thousandths."""
    opener: Any = gzip.open if out.name.lower().endswith(".gz") else open
    with new_file(out) as partial, opener(partial, "wt", encoding="utf-8", newline="") as file:
        file.write(f"# jaxdna tokens, version {VERSION}\n")
        for track in tracks:
            name = _plain(track.region.contig.name)
            starts = itertools.chain(_token_starts(genome, track), [(track.region.stop, "", 0)])
            file.writelines(
                f"{name}\t{start}\t{stop}\t{bases[: stop - start]}\t{score}\n"
                for (start, bases, score), (stop, _, _) in itertools.pairwise(starts)
            )


def _token_starts(genome: Reference, track: Track) -> Iterator[tuple[int, str, int]]:
    for contig, start, stop in track.blocks():
        probabilities, bases = track.read(start, stop), genome.fetch(contig, start, stop + _LONGEST_NAME)
        firsts = np.flatnonzero(probabilities > THRESHOLD)
        scores = np.rint(1000 * probabilities[firsts]).astype(int)
        for first, score in zip(firsts.tolist(), scores.tolist(), strict=True):
            yield start + first, bases[first : first + _LONGEST_NAME], score


def write_bigwig(out: Path, tracks: Sequence[Track]) -> None:
    import pybigtools

    ordered = sorted(tracks, key=lambda track: _plain(track.region.contig.name))
    sizes = {_plain(track.region.contig.name): track.region.contig.length for track in ordered}
    failures: list[BaseException] = []

    def values() -> Iterator[tuple[str, int, int, float]]:
        try:
            for track in ordered:
                for contig, start, stop in track.blocks():
                    spans = range(start, stop), range(start + 1, stop + 1)
                    yield from zip(
                        itertools.repeat(_plain(contig.name)), *spans, track.read(start, stop).tolist()
                    )
        except (KeyboardInterrupt, OSError) as error:
            failures.append(error)  # pybigtools would print it, and go on as if the file were whole.

    # pybigtools tells the format by the suffix.
    with new_file(out) as partial, tempfile.TemporaryDirectory(".partial", ".", partial.parent) as folder:
        written = Path(folder, "track.bw")
        pybigtools.open(str(written), "w").write(sizes, values())
        if failures:
            raise failures[0]
        with pybigtools.open(str(written)) as saved:
            covered = saved.info()["summary"]["basesCovered"]
        if covered != sum(track.region.stop - track.region.start for track in tracks):
            raise UserError(f"{out} could not be written whole; check that its disk has room")
        written.replace(partial)


def _plain(name: str) -> str:
    """A table's ids may hold spaces, which end a field of BED."""
    return "_".join(name.split())
