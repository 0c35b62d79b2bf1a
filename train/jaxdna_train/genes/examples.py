"""Labelled genomes in memory, and random windows of them."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.codons import CODONS, Bases, N, codons_of, encode, genetic_code, reverse_complement
from jaxdna.data.gene_labels import CODON, UNKNOWN, Labels, label_contig
from jaxdna_train.genes.config import AnnotatedGenome

_SPACER = 30
_KEPT_CODONS = (30, 100), (15, 50)
"""The ranges of what a shortened gene keeps of its beginning and of its end."""
_DOUBTFUL_WEIGHT = 0.4
_NO_LABELS = np.array(Labels(UNKNOWN, UNKNOWN, UNKNOWN, 0, 0), np.int8)[None, :, None]


class LabelledGenome(NamedTuple):
    """Its contigs in a row, with a gap after each."""

    bases: Bases
    labels: NDArray[np.int8]
    """(strand, field of `Labels`, base), both strands in the order of `bases`."""
    codon_counts: NDArray[np.intp]
    source: AnnotatedGenome


def label_genome(source: AnnotatedGenome, root: Path, shortest: int) -> LabelledGenome:
    """Relative paths start from `root`. The last gap makes up `shortest` bases."""
    genome, known = source.open(root)
    spans: dict[str, tuple[list, list]] = collections.defaultdict(lambda: ([], []))
    for kind, members in enumerate(known):
        for span in members:
            spans[span.contig][kind].append(span)

    # A contig with no gene is more likely unannotated than non-coding.
    contigs = [contig for contig in genome.contigs if contig.name in spans]
    size = max(sum(contig.length + _SPACER for contig in contigs), shortest)
    bases, labels = np.full(size, N, np.uint8), np.tile(_NO_LABELS, (2, 1, size))
    counts, offset = np.zeros(len(CODONS) + 1, np.intp), 0
    for contig in contigs:
        own = encode(genome.fetch(contig, 0, contig.length))
        forward, reverse = label_contig(
            own, *spans[contig.name], genetic_code(source.table), source.trust_starts
        )
        for strand, track in ((own, forward), (reverse_complement(own), reverse)):
            counts += np.bincount(codons_of(strand)[Labels(*track).phase == 1], minlength=len(counts))
        place = slice(offset, offset + contig.length)
        bases[place], labels[0, :, place], labels[1, :, place] = own, forward, reverse[:, ::-1]
        offset = place.stop + _SPACER
    return LabelledGenome(bases, labels, counts[:-1], source)


def shorten_genes(genome: LabelledGenome, random: np.random.Generator, shortest: int) -> LabelledGenome:
    """Without the middles of its long genes, unless fewer than `shortest` bases would be left."""
    kept = np.ones(len(genome.bases), bool)
    for side, step in enumerate((1, -1)):
        codons = np.flatnonzero(Labels(*genome.labels[side]).freedom[::step] == CODON)
        breaks = np.flatnonzero(np.diff(codons) != 3)
        firsts, lasts = np.append(codons[:1], codons[breaks + 1]), np.append(codons[breaks], codons[-1:])
        heads, tails = (3 * random.integers(*limits, len(firsts)) for limits in _KEPT_CODONS)
        for first, last in zip(firsts + heads, np.maximum(lasts - tails, 0), strict=True):
            kept[::step][first:last] = False
    if kept.sum() < shortest:
        return genome
    return genome._replace(bases=genome.bases[kept], labels=genome.labels.compress(kept, axis=-1))


def batches(
    genomes: Sequence[LabelledGenome], rows: int, length: int, shortened_share: float, seed: int
) -> Iterator[dict[str, NDArray]]:
    """Without end. A genome's share follows the root of its size, since variety is what is scarce."""
    random = np.random.default_rng(seed)
    versions = [(genome, shorten_genes(genome, random, length)) for genome in genomes]
    weights = np.array(
        [len(x.bases) ** 0.5 * (1 if x.source.trust_starts else _DOUBTFUL_WEIGHT) for x in genomes]
    )
    is_table_4 = np.array([genome.source.table == 4 for genome in genomes])
    while True:
        numbers = random.choice(len(genomes), rows, p=weights / weights.sum())
        chosen = [versions[number][random.random() < shortened_share] for number in numbers]
        starts = random.integers([len(genome.bases) - length + 1 for genome in chosen])
        windows = [(x, slice(start, start + length)) for x, start in zip(chosen, starts, strict=True)]
        yield {
            "ids": np.stack([genome.bases[place] for genome, place in windows]),
            "labels": np.stack([genome.labels[..., place] for genome, place in windows]),
            "genome": numbers.astype(np.int32),
            "table_4": is_table_4[numbers],
        }
