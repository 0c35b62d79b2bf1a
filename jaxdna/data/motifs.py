"""Hits of a motif on both strands, from IUPAC letters or from a matrix of counts."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.files import as_text, open_bytes
from jaxdna.data.reference import Reference, Region
from jaxdna.data.sites import Points, Sites
from jaxdna.errors import UserError

LONGEST_MOTIF = 100
RELATIVE_SCORE = 0.9
"""A matrix hits where its log-odds reach this share of the way from its worst to its best."""

_CODES = np.full(256, 4, np.uint8)
_CODES[list(b"ACGT")] = range(4)


def motif_sites(motif: str, genome: Reference, library: Path | None = None) -> Sites:
    """`motif` is IUPAC letters or, with a `library` file, the name or accession of one of its matrices."""
    scores, threshold = _from_letters(motif) if library is None else _from_library(motif, library)
    width = len(scores)
    if width > LONGEST_MOTIF:
        raise UserError(f"the motif {motif[:20]!r} has {width:,} positions; the most is {LONGEST_MOTIF}")

    def hits(strand_scores: np.ndarray, region: Region, shift: int) -> NDArray[np.int64]:
        """The starts of the hits whose base number `shift` is in the region."""
        start = max(region.start - shift, 0)
        letters = genome.fetch(region.contig, start, region.stop - shift + width - 1)
        codes = _CODES[np.frombuffer(letters.encode(), np.uint8)]
        count = max(len(codes) - width + 1, 0)
        with_n = np.pad(strand_scores, [(0, 0), (0, 1)], constant_values=-np.inf)
        total = sum(row[codes[offset : offset + count]] for offset, row in enumerate(with_n))
        return start + np.flatnonzero(total >= threshold)

    def find(region: Region) -> Points:
        return hits(scores, region, 0), hits(scores[::-1, ::-1], region, width - 1) + width

    return Sites(motif, width, find)


def _from_letters(motif: str) -> tuple[np.ndarray, float]:
    from Bio.Data.IUPACData import ambiguous_dna_values

    letters = motif.strip().upper().replace("U", "T")
    if not letters or set(letters) - set(ambiguous_dna_values):
        raise UserError(
            f"the motif {motif!r} is not IUPAC letters, such as TATAWAWR; a name needs a file of motifs"
        )
    allowed = [[base in ambiguous_dna_values[letter] for base in "ACGT"] for letter in letters]
    return np.array(allowed, float), len(letters)


def _from_library(name: str, path: Path) -> tuple[np.ndarray, float]:
    matches = [motif for motif in _read_library(path) if name.lower() in _names(motif)]
    if len(matches) != 1:
        cure = "give the accession of one" if matches else "check the name"
        raise UserError(f"{path} has {len(matches) or 'no'} motifs called {name!r}; {cure}")
    odds = matches[0].counts.normalize(pseudocounts=0.25).log_odds()
    return np.array([odds[base] for base in "ACGT"]).T, odds.min + RELATIVE_SCORE * (odds.max - odds.min)


def _read_library(path: Path) -> list[Any]:
    from Bio import motifs

    with open_bytes(path) as stream, as_text(stream) as text:
        content = text.read().lstrip()
    kind = "jaspar" if content.startswith(">") else "minimal" if content.startswith("MEME") else "transfac"
    try:
        found = list(motifs.parse(io.StringIO(content), kind, strict=False))
    except (ValueError, KeyError, IndexError, AssertionError, UnboundLocalError):
        found = []
    if not found or any(motif.counts is None for motif in found):
        raise UserError(f"{path} is cut off, or is no file of motifs in JASPAR, MEME or TRANSFAC format")
    return found


def _names(motif: Any) -> set[str]:
    """TRANSFAC's fields are keys, and the other formats' are attributes."""
    fields = motif if isinstance(motif, dict) else {}
    names = [motif.name, getattr(motif, "matrix_id", None), fields.get("ID"), fields.get("AC")]
    return {form for name in names if name for form in (name.lower(), re.sub(r"\.\d+$", "", name.lower()))}
