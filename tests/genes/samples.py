"""A small random genome whose genes are known."""

import numpy as np

from jaxdna.data.codons import CODONS, encode, genetic_code
from jaxdna.data.gene_labels import label_contig
from jaxdna.data.genes import Span
from jaxdna.tasks.genes.decoder import decode
from jaxdna.tasks.genes.frames import Molecule
from jaxdna.tasks.genes.network import scores_of_labels

TINY_MODEL = {
    "architecture": "ldarnet",
    "context": 384,
    "layout": ["m1"],
    "widths": [48],
    "feed_forward_widths": [0],
    "attention_heads": [0],
    "rotary_widths": [0],
    "attention_radii": [None],
    "state_size": 16,
    "mamba_head_width": 48,
    "expand": 1,
    "fold": 3,
    "groove_sizes": [3],
}


def other_strand(text):
    return text[::-1].translate(str.maketrans("ACGT", "TGCA"))


def random_gene(random, codons, table=11):
    sense = np.array(CODONS)[~genetic_code(table).stops[:-1]]
    return "ATG" + "".join(random.choice(sense, codons)) + "TAA"


def random_genome(seed, genes=8, table=11):
    """Its text and its genes, on the contig `c`."""
    random, text, spans = np.random.default_rng(seed), "", []
    for _ in range(genes):
        text += "".join(random.choice(list("ACGT"), random.integers(3, 80)))
        gene, strand = random_gene(random, random.integers(40, 200), table), str(random.choice(["+", "-"]))
        spans.append(Span("c", len(text), len(text) + len(gene), strand))
        text += gene if strand == "+" else other_strand(gene)
    return text + "ACGTACGT", spans


def true_scores(text, genes, table=11):
    return scores_of_labels(label_contig(encode(text), genes, [], genetic_code(table)))


def decoded(text, scores, circular=False, table=11):
    ((_, calls),) = decode([(Molecule("c", encode(text), circular), scores)], genetic_code(table))
    return calls


def spans(calls):
    return [Span("c", *row[:2], "+-"[row[2]]) for row in zip(*(x.tolist() for x in calls[:3]), strict=True)]


def gff(genes):
    rows = (f"{x.contig}\t.\tCDS\t{x.start + 1}\t{x.stop}\t.\t{x.strand}\t0\tID=g{x.start}\n" for x in genes)
    return "##gff-version 3\n" + "".join(rows)
