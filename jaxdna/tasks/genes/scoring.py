"""How well found genes agree with known ones."""

import collections
from collections.abc import Iterable, Mapping

import numpy as np

from jaxdna.data.genes import Span

MATCHES = ("exact", "75%", "stop")
_OVERLAP = 0.75


def score_genes(
    found: Iterable[Span], known: Iterable[Span], lengths: Mapping[str, int]
) -> dict[str, dict[str, float]]:
    """Precision, recall and F1 for each of `MATCHES`. `lengths` are those of the contigs.

    All need the same strand. `exact` needs both ends, `stop` the stop codon, and `75%` an overlap of
    three quarters of the longer gene. No gene counts in more than one pair.
    """
    found, known = list(dict.fromkeys(found)), list(dict.fromkeys(known))

    def stops(genes: list[Span]) -> collections.Counter:
        return collections.Counter(
            (x.contig, x.strand, (x.stop if x.strand == "+" else x.start) % lengths[x.contig]) for x in genes
        )

    pairs = (
        len(set(found) & set(known)),
        _overlapping(found, known, lengths),
        (stops(found) & stops(known)).total(),
    )
    return {
        match: {
            "precision": count / max(len(found), 1),
            "recall": count / max(len(known), 1),
            "f1": 2 * count / max(len(found) + len(known), 1),
        }
        for match, count in zip(MATCHES, pairs, strict=True)
    }


def _overlapping(found: list[Span], known: list[Span], lengths: Mapping[str, int]) -> int:
    """The most pairs that can be made one to one."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching

    copies = collections.defaultdict(list)
    for column, gene in enumerate(known):
        # A turn of the circle either way meets the genes that cross the origin.
        for shift in (-lengths[gene.contig], 0, lengths[gene.contig]):
            copies[gene.contig, gene.strand].append((gene.start + shift, gene.stop + shift, column))
    by_strand = {key: np.array(sorted(rows)).T.copy() for key, rows in copies.items()}
    edges = []
    for row, gene in enumerate(found):
        if (table := by_strand.get((gene.contig, gene.strand))) is None:
            continue
        size = gene.stop - gene.start
        first, last = table[0].searchsorted([gene.start - size, gene.stop])
        for start, stop, column in table[:, first:last].T.tolist():
            if min(stop, gene.stop) - max(start, gene.start) >= _OVERLAP * max(size, stop - start):
                edges.append((row, column))
    if not edges:
        return 0
    graph = csr_array((np.ones(len(edges)), np.array(edges, np.int32).T), (len(found), len(known)))
    return int((maximum_bipartite_matching(graph) >= 0).sum())
