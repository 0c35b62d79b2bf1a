"""Making new genomes of a few: each window is rewritten on the device, in ways that keep its labels true."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int
from numpy.typing import NDArray

from jaxdna.data.codons import CODONS, N, codons_of, genetic_code
from jaxdna.data.gene_labels import CODON, NON_CODING, UNKNOWN, Labels
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.tasks.genes.network import hide_tga
from jaxdna_train.genes.config import Augmentation

_TGA, _TGG, _TAA = map(CODONS.index, ("TGA", "TGG", "TAA"))
_QUANTILES = 256
_TGA_SHARE = 0.7
"""Of tryptophan's codons under table 4."""
_LONGEST_GAP, _SHORTEST_CONTIG = 300, 150


class Example(NamedTuple):
    ids: Int[Array, " length"]
    """What the network reads."""
    bases: Int[Array, " length"]
    hidden: Bool[Array, " length"]
    """Where `ids` has N for a known base."""
    labels: Labels
    """Each (strand, length), from the strand's own 5' end."""


def replacement_codons(codon_counts: Sequence[NDArray]) -> NDArray[np.int32]:
    """(genome, synonym or substitute, codon, quantile): a replacement, by that genome's usage."""
    from Bio.Align import substitution_matrices

    amino_acids = genetic_code(11).amino_acids[:-1].astype(str)
    amino_acids[_TGA] = "W"  # Only table 4 has it within a gene, and nothing becomes it.
    blosum = substitution_matrices.load("BLOSUM62")
    odds = 2 ** (np.array([[blosum[a][b] for b in amino_acids] for a in amino_acids]) / 2)
    usage = (np.stack(codon_counts) + 1) * ~genetic_code(11).stops[:-1]
    weights = (
        np.stack([amino_acids[:, None] == amino_acids, odds]) * usage[:, None, None]
        + 1e-12 * usage[:, None, None]
    )
    below = np.cumsum(weights, axis=-1) / weights.sum(axis=-1, keepdims=True)
    quantiles = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return (below[..., None, :] < quantiles[:, None]).sum(axis=-1, dtype=np.int32)


def augment(row: Mapping[str, Array], key: Array, config: Augmentation, replacements: Array) -> Example:
    """One row of `examples.batches`."""
    bases, tracks = row["ids"].astype(jnp.int32), row["labels"].astype(jnp.int32)
    length, valid = len(bases), row["ids"] != BASE_TOKENIZER.pad_id
    choice_key, noise_key = jax.random.split(key)
    # Two draws for all that follows, because each costs time to compile.
    choices, noise = (
        iter(jax.random.uniform(choice_key, (16,))),
        iter(jax.random.uniform(noise_key, (6, length))),
    )

    is_reverse = next(choices) < 0.5
    bases = jnp.where(is_reverse, _other_strand(bases), bases)
    tracks = jnp.stack([tracks[0], tracks[1, :, ::-1]])
    labels = Labels(*jnp.where(is_reverse, tracks[::-1], tracks).swapaxes(0, 1))

    touched = (next(choices) >= config.untouched).astype(jnp.float32)
    recoding, substitution, mutation = (
        touched * rate * next(choices) for rate in (config.recoding, config.substitution, config.mutation)
    )
    foreign = _below(len(replacements), next(choices))
    usage = replacements[jnp.where(next(choices) < config.foreign_usage, foreign, row["genome"])]
    table_4 = (next(choices) < config.table_4) | row["table_4"]

    # No base belongs to codons of both strands, so the strands can share their noise.
    chance, pick, tryptophan = next(noise), next(noise), next(noise)
    for side in (0, 1):
        own_chance, own_pick = (x[::-1] if side else x for x in (chance, pick))
        codons = codons_of(bases)
        known = codons < len(CODONS)
        kind = (own_chance < substitution).astype(jnp.int32)
        drawn = usage[kind, jnp.minimum(codons, len(CODONS) - 1), _below(_QUANTILES, own_pick)]
        free = known & (labels.freedom[side] == CODON)
        new = jnp.where(free & (own_chance < substitution + recoding), drawn, codons)
        new = jnp.where(table_4 & free & (new == _TGG) & (tryptophan < _TGA_SHARE), _TGA, new)
        new = jnp.where(table_4 & (labels.stop[side] == 1) & (new == _TGA), _TAA, new)
        bases = _other_strand(_write_codons(bases, new, new != codons))

    # Another non-coding-like base of the window keeps the composition.
    copied = jnp.roll(bases, length // 2)
    mutated = (labels.freedom[0] == NON_CODING) & (next(noise) < mutation) & (copied < N)
    bases = jnp.where(mutated, copied, bases)

    position = jnp.arange(length)
    gap_start, gap_length = _below(length, next(choices)), 1 + _below(_LONGEST_GAP, next(choices) ** 2)
    in_gap = (next(choices) < config.gaps) & (position >= gap_start) & (position < gap_start + gap_length)
    end = jnp.where(
        next(choices) < config.short, _SHORTEST_CONTIG + _below(length, next(choices) ** 2), length
    )
    valid &= position < end
    hiding = config.hiding * (2 * next(choices) - 1)
    hidden = (next(noise) < hiding) & valid & ~in_gap & (bases < N)

    ids = jnp.where(hidden | in_gap, N, bases)
    ids = jnp.where(valid, jnp.where(table_4, hide_tga(ids), ids), BASE_TOKENIZER.pad_id)
    seen = jnp.stack([valid & ~in_gap, (valid & ~in_gap)[::-1]])
    # Changing a stop codon for table 4 spoils a start codon that overlaps it.
    spoilt = (labels.start == 1) & ~_starts(jnp.stack([bases, _other_strand(bases)]))
    labels = labels._replace(
        phase=jnp.where(seen, labels.phase, UNKNOWN),
        start=jnp.where(seen & ~spoilt, labels.start, UNKNOWN),
        stop=jnp.where(seen, labels.stop, UNKNOWN),
    )
    return Example(ids, bases, hidden, labels)


def _below(count: int, uniform: Array) -> Array:
    return (count * uniform).astype(jnp.int32)


def _other_strand(bases: Array) -> Array:
    return jnp.where(bases < N, 3 - bases, bases)[::-1]


def _starts(bases: Array) -> Array:
    """Whether a codon has T in the middle, as every start codon does."""
    return jnp.roll(bases, -1, axis=-1) == 3


def _write_codons(bases: Array, codons: Array, changed: Array) -> Array:
    for offset in range(3):
        letters = (codons >> (4 - 2 * offset)) & 3
        bases = jnp.where(jnp.roll(changed, offset), jnp.roll(letters, offset), bases)
    return bases
