"""The gene finder beside Prodigal: `python -m benchmarks.genes GENOME.fna.gz... [--model MODEL]`.

Each genome's annotation is the file of the same name that ends in `.gff3.gz`. Prodigal trains on each
genome, with its default settings. The ceiling is what the decoder makes of the true labels.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyrodigal

from benchmarks.timing import report
from jaxdna.data.codons import encode, genetic_code
from jaxdna.data.gene_labels import label_contig
from jaxdna.data.genes import KnownGenes, Span, read_genes
from jaxdna.data.reference import open_reference
from jaxdna.tasks.annotate import decoded_genes
from jaxdna.tasks.genes.frames import Molecule
from jaxdna.tasks.genes.network import scores_of_labels
from jaxdna.tasks.genes.scoring import score_genes


def command(file: Path, model: str) -> tuple[list[Span], float]:
    """The genes of `jaxdna annotate`, and its seconds with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "genes.gff3")
        environment = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
        line = [sys.executable, "-m", "jaxdna", "annotate", file, "--model", model, "--out", out]
        began = time.perf_counter()
        subprocess.run(
            line, env=environment | {"JAXDNA_CACHE": folder}, check=True, stdout=subprocess.DEVNULL
        )
        seconds = time.perf_counter() - began
        return read_genes(out, open_reference(file)).genes, seconds


def prodigal(contigs: dict[str, str]) -> tuple[list[Span], float]:
    began, finder = time.perf_counter(), pyrodigal.GeneFinder()
    finder.train(*contigs.values())
    genes = [
        Span(name, gene.begin - 1, gene.end, "+" if gene.strand > 0 else "-")
        for name, text in contigs.items()
        for gene in finder.find_genes(text)
    ]
    return genes, time.perf_counter() - began


def ceiling(contigs: dict[str, str], known: KnownGenes) -> list[Span]:
    code, scored = genetic_code(11), []
    for name, text in contigs.items():
        own = ([span for span in spans if span.contig == name] for spans in known)
        labels = label_contig(encode(text), *own, code)
        scored.append((Molecule(name, encode(text), False), scores_of_labels(labels)))
    return [gene.span for gene in decoded_genes(scored, code)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("genomes", nargs="+", type=Path)
    parser.add_argument("--model", default="jaxdna-genes")
    options = parser.parse_args()
    exact: dict[str, list[float]] = {}
    for file in options.genomes:
        genome, name = open_reference(file), file.name.removesuffix(".fna.gz")
        contigs = {contig.name: genome.fetch(contig, 0, contig.length) for contig in genome.contigs}
        lengths = {contig.name: contig.length for contig in genome.contigs}
        known = read_genes(file.with_name(f"{name}.gff3.gz"), genome)
        finders = {
            "jaxdna": command(file, options.model),
            "prodigal": prodigal(contigs),
            "ceiling": (ceiling(contigs, known), None),
        }
        for finder, (genes, seconds) in finders.items():
            scores = score_genes(genes, known.genes, lengths)
            exact.setdefault(finder, []).append(scores["exact"]["f1"])
            sizes = {"bases": sum(lengths.values()), "known": len(known.genes), "found": len(genes)}
            report("genes", genome=name, finder=finder, seconds=seconds, **sizes, **scores)
    means = {finder: float(np.mean(scores)) for finder, scores in exact.items()}
    report("genes", mean_exact_f1=means, errors_removed=1 - (1 - means["jaxdna"]) / (1 - means["prodigal"]))


if __name__ == "__main__":
    main()
