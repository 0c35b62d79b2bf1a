"""`jaxdna.annotate`."""

import contextlib
import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jaxdna.data.codons import genetic_code
from jaxdna.data.genes import read_genes
from jaxdna.data.reference import Genome, open_reference
from jaxdna.jobs.opening import ModelSource, open_model
from jaxdna.progress import ProgressBar, ReadingBar, no_progress_bar, no_reading_bar
from jaxdna.tasks.annotate import (
    checked_contigs,
    circular_contigs,
    find_genes,
    looks_like_table_4,
    require_gene_head,
)
from jaxdna.tasks.genes.scoring import score_genes
from jaxdna.tasks.genes.writing import GFF_SUFFIXES, PROTEIN_SUFFIXES, gff_lines, protein_lines, write_lines
from jaxdna.tasks.result_tables import check_output, new_file

File = str | os.PathLike[str]

_log = logging.getLogger(__name__)


def annotate(
    model: ModelSource,
    genome: Genome,
    *,
    out: File | None = None,
    proteins: File | None = None,
    truth: File | None = None,
    table: int = 11,
    circular: bool | str | Collection[str] | None = None,
    progress: ProgressBar = no_progress_bar,
    reading_progress: ReadingBar = no_reading_bar,
) -> dict[str, Any]:
    """Finds the protein-coding genes of a prokaryote or phage. The shipped `model` is "jaxdna-genes".

    `genome` is sequence files, or contigs by their names. `circular` is True, False or the names of the
    circular contigs; by default, those that their FASTA header or GenBank record calls circular.

    It returns counts and `found`, a list of `Gene`. With `out`, the genes go to that GFF3 file instead.
    `truth` is known annotation as GFF3, GTF or GenBank, and adds `scores`.
    """
    model = open_model(model)
    head = require_gene_head(model.head)
    genetic_code(table)
    gff, fasta, known_file = (x if x is None else Path(x).expanduser() for x in (out, proteins, truth))
    with reading_progress("Reading the genome") as on_progress:
        reference = open_reference(genome, on_progress)
    for file, suffixes in ((gff, GFF_SUFFIXES), (fasta, PROTEIN_SUFFIXES)):
        if file:
            check_output(file, suffixes, filter(None, [known_file, *reference.files]))
    contigs, circles = checked_contigs(reference), circular_contigs(reference, circular)
    known = read_genes(known_file, reference).genes if known_file else None

    lengths = {contig.name: contig.length for contig in contigs}
    with progress("Finding genes", sum(lengths.values()), 0) as advance:
        genes = find_genes(model.module, model.variables, head, reference, circles, table, advance)
    if table == 11 and looks_like_table_4(genes, reference):
        _log.warning(
            "the genes are short and often end in TGA. If this is Mycoplasma or a relative, "
            "where TGA is tryptophan, they are cut up: run again with --table 4."
        )
    result: dict[str, Any] = {
        "contigs": len(contigs),
        "circular_contigs": len(circles & lengths.keys()),
        "bases": sum(lengths.values()),
        "genes": len(genes),
        "partial_genes": sum(gene.lacks_start or gene.lacks_stop for gene in genes),
    }
    if known:
        result |= {"known_genes": len(known), "scores": score_genes((x.span for x in genes), known, lengths)}

    files = {
        "out": (gff, gff_lines(genes, contigs, circles, table)),
        "proteins": (fasta, protein_lines(genes)),
    }
    with contextlib.ExitStack() as both:
        for key, (file, lines) in files.items():
            if file:
                write_lines(both.enter_context(new_file(file)), lines, file.suffix.lower() == ".gz")
                result[key] = str(file)
    return result if gff else result | {"found": genes}
