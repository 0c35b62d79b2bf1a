"""Labelled genomes in memory, and random windows of them."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.codons import CODONS, Bases, N, codons_of, encode, genetic_code, reverse_complement
from jaxdna.data.gene_labels import UNKNOWN, Labels, label_contig
from jaxdna.data.genes import read_genes
from jaxdna.data.reference import open_reference
from jaxdna_train.genes.config import AnnotatedGenome

_SPACER = 30
_NO_LABELS = np.array(Labels(UNKNOWN, UNKNOWN, UNKNOWN, 0, 0), np.int8)[None, :, None]


class LabelledGenome(NamedTuple):
    """Its contigs in a row, with a gap after each."""

    bases: Bases
    labels: NDArray[np.int8]
    """(strand, field of `Labels`, base), both strands in the order of `bases`."""
    codon_counts: NDArray[np.intp]
    table: int


def label_genome(source: AnnotatedGenome, root: Path, shortest: int) -> LabelledGenome:
    """Relative paths start from `root`. The last gap makes up `shortest` bases."""
    genome = open_reference(root / source.sequence)
    known = read_genes(root / (source.annotation or source.sequence), genome)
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
    return LabelledGenome(bases, labels, counts[:-1], source.table)


def batches(
    genomes: Sequence[LabelledGenome], rows: int, length: int, seed: int
) -> Iterator[dict[str, NDArray]]:
    """Without end. Every base is about as likely as any other."""
    random = np.random.default_rng(seed)
    sizes = np.array([len(genome.bases) for genome in genomes])
    is_table_4 = np.array([genome.table == 4 for genome in genomes])
    while True:
        numbers = random.choice(len(genomes), rows, p=sizes / sizes.sum())
        starts = random.integers(sizes[numbers] - length + 1)
        chosen = [
            (genomes[x], slice(start, start + length)) for x, start in zip(numbers, starts, strict=True)
        ]
        yield {
            "ids": np.stack([genome.bases[place] for genome, place in chosen]),
            "labels": np.stack([genome.labels[..., place] for genome, place in chosen]),
            "genome": numbers.astype(np.int32),
            "table_4": is_table_4[numbers],
        }
