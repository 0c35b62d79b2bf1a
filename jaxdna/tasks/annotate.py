"""Finding the protein-coding genes of a prokaryote's genome."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from jaxdna.data.codons import GeneticCode, encode, genetic_code, reverse_complement
from jaxdna.data.reference import Contig, Reference
from jaxdna.data.topology import circular_records
from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.models.head import Head
from jaxdna.tasks.batching import OnProgress
from jaxdna.tasks.genes.decoder import Calls, decode
from jaxdna.tasks.genes.frames import SHORTEST_GENE, Molecule
from jaxdna.tasks.genes.network import GENE_HEAD
from jaxdna.tasks.genes.scanning import scan
from jaxdna.tasks.genes.writing import Gene

LONGEST_CONTIG = 32_000_000
"""About twice the longest prokaryotic chromosome known."""


def require_gene_head(head: Head | None) -> Head:
    if head is None or head.config != GENE_HEAD:
        raise UserError(
            "this model is no gene finder; use jaxdna-genes, or make one with `jaxdna train-annotator`"
        )
    return head


def checked_contigs(genome: Reference) -> list[Contig]:
    """Those with bases. GFF3 needs their ids to differ."""
    for contig in genome.contigs:
        genome.find(contig.name)
        if contig.length > LONGEST_CONTIG:
            raise UserError(
                f"{genome.label}: {contig.name!r} has {contig.length:,} bases, and the limit is "
                f"{LONGEST_CONTIG:,}. The gene finder is for bacteria, archaea and their phages."
            )
    return [contig for contig in genome.contigs if contig.length]


def circular_contigs(genome: Reference, given: bool | str | Collection[str] | None) -> set[str]:
    """All, none, those named, or for None those that their files call circular."""
    if given is None:
        return set().union(*(circular_records(file) for file in genome.files if file.is_file()))
    if isinstance(given, bool):
        return {contig.name for contig in genome.contigs if given}
    names = [given] if isinstance(given, str) else given
    return {genome.locate(name, 0, None, "The circular contigs").contig.name for name in names}


def find_genes(
    module: MaskedModel,
    variables: PyTree,
    head: Head,
    genome: Reference,
    circular: Collection[str],
    table: int,
    on_progress: OnProgress | None = None,
) -> list[Gene]:
    """In the order of the contigs, and from left to right."""
    molecules = [
        Molecule(contig.name, encode(genome.fetch(contig, 0, contig.length)), contig.name in circular)
        for contig in genome.contigs
        if contig.length >= SHORTEST_GENE
    ]
    return decoded_genes(scan(module, variables, head, molecules, table, on_progress), genetic_code(table))


def decoded_genes(scored: Iterable[tuple[Molecule, NDArray]], code: GeneticCode) -> list[Gene]:
    return [gene for molecule, calls in decode(scored, code) for gene in _genes(molecule, calls, code)]


def looks_like_table_4(genes: Iterable[Gene], genome: Reference) -> bool:
    """Whether genes poor in G and C, which usually end in TAA, are short and mostly end in TGA."""
    whole = [gene for gene in genes if not (gene.lacks_start or gene.lacks_stop)][:1000]
    contigs = {contig.name: contig for contig in genome.contigs}
    texts = [genome.fetch(contigs[gene.contig], gene.start, gene.stop) for gene in whole]
    ending = sum(
        text.endswith("TGA") if gene.strand == "+" else text.startswith("TCA")
        for gene, text in zip(whole, texts, strict=True)
    )
    bases = "".join(texts)
    is_poor = bases.count("G") + bases.count("C") < 0.42 * len(bases)
    return len(whole) >= 50 and is_poor and ending > 0.45 * len(whole) and len(bases) < 650 * len(whole)


def _genes(molecule: Molecule, calls: Calls, code: GeneticCode) -> Iterator[Gene]:
    for number, call in enumerate(zip(*(field.tolist() for field in calls), strict=True), 1):
        start, stop, is_reverse, lacks_start, lacks_stop, probability, start_probability = call
        bases = molecule.bases.take(np.arange(start, stop), mode="wrap")
        protein = code.translate(reverse_complement(bases) if is_reverse else bases).removesuffix("*")
        yield Gene(
            f"{molecule.name}_{number}",
            molecule.name,
            start,
            stop,
            "-" if is_reverse else "+",
            lacks_start,
            lacks_stop,
            probability,
            start_probability,
            protein if lacks_start else f"M{protein[1:]}",
        )
