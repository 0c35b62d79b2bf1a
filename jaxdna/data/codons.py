"""Codons as numbers, and the genetic codes that give them a meaning."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.errors import UserError

Bases = NDArray[np.uint8]
"""A, C, G, T and N as 0 to 4."""

N = 4
CODONS = tuple(map("".join, itertools.product("ACGT", repeat=3)))
UNKNOWN_CODON = len(CODONS)
TABLES = (11, 4)

_COMPLEMENT = np.array(BASE_TOKENIZER.complement, np.uint8)


class GeneticCode(NamedTuple):
    """Each array has an entry for each codon, and a last one for `UNKNOWN_CODON`."""

    amino_acids: NDArray[np.bytes_]
    starts: NDArray[np.bool_]
    stops: NDArray[np.bool_]

    def translate(self, bases: Bases) -> str:
        return self.amino_acids[codons_of(bases)[::3]].tobytes().decode()


@functools.cache
def genetic_code(table: int) -> GeneticCode:
    """By NCBI's number."""
    from Bio.Data.CodonTable import unambiguous_dna_by_id

    if table not in TABLES:
        raise UserError(
            f"There is no support for translation table {table!r}. Use 11, for most bacteria and archaea, "
            "or 4, for Mycoplasma and its relatives, where TGA is tryptophan."
        )
    code = unambiguous_dna_by_id[table]
    amino_acids = np.array([*(code.forward_table.get(codon, "*") for codon in CODONS), "X"], "S1")
    return GeneticCode(amino_acids, np.isin([*CODONS, "NNN"], code.start_codons), amino_acids == b"*")


def encode(sequence: str) -> Bases:
    return BASE_TOKENIZER.encode(sequence).astype(np.uint8)


def reverse_complement(bases: Bases) -> Bases:
    return _COMPLEMENT[bases[::-1]]


def codons_of(bases: Any) -> Any:
    """The codon that begins at each position of the last axis, of a NumPy or JAX array."""
    xp = bases.__array_namespace__()
    padded = xp.pad(bases, [(0, 0)] * (bases.ndim - 1) + [(0, 2)], constant_values=N)
    first, second, third = padded[..., :-2], padded[..., 1:-1], padded[..., 2:]
    return xp.where((first | second | third) < N, 16 * first + 4 * second + third, UNKNOWN_CODON)
