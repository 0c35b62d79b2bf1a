"""The small files that the manual's examples name, cut from the embedded genome of E. coli."""

import functools
import re
import shutil
from importlib import resources

import numpy as np

from jaxdna.data.sequences import read_sequences
from tests.api.samples import SAVED


@functools.cache
def bases():
    (record,) = read_sequences(str(resources.files("jaxdna.data") / "ecoli_k12.fasta.gz"))
    return record.sequence[:20_000]


def fasta(records):
    return "".join(f">{name}\n{sequence}\n" for name, sequence in records.items())


def table(header, rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [header, *rows])


def other(base):
    return "ACGTA"["ACGT".index(base) + 1]


def write_examples(folder):
    genome, rng = bases()[:4000], np.random.default_rng(0)
    pieces = [bases()[start : start + 60] for start in range(0, 60 * 72, 60)]
    frames = re.finditer(r"ATG(?:(?!TAA|TAG|TGA)...){60,}(?:TAA|TAG|TGA)", genome)
    genes = [
        ("chr1", "test", "CDS", frame.start() + 1, frame.end(), ".", "+", 0, f"ID=gene{number}")
        for number, frame in enumerate(frames)
    ]
    variants = [("chr1", i + 1, ".", genome[i], other(genome[i]), ".", ".", ".") for i in (0, 700, 3999)]
    columns = ("#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO")
    mutants = [(genome[:i] + other(genome[i]) + genome[i + 1 : 30], rng.normal()) for i in range(8)]
    labelled = [(piece, ("background", "promoter")[i % 2]) for i, piece in enumerate(pieces)]
    files = {
        "genome.fa": fasta({"chr1": genome}),
        "genomes/prokaryotes/one.fa": fasta({"one": bases()}),
        "genomes/eukaryotes/two.fa": fasta({"two": bases()[::-1]}),
        "promoters.fa": fasta({f"p{i}": piece for i, piece in enumerate(pieces[:8])}),
        "genes.gff3": table(["##gff-version 3"], genes, "\t"),
        "regions.bed": "chr1\t100\t160\tfirst\nchr1\t900\t950\tsecond\n",
        "variants.vcf": "##fileformat=VCFv4.2\n" + table(columns, variants, "\t"),
        "mutants.csv": table(("sequence", "score"), mutants),
        "dataset/train.csv": table(("sequence", "label"), labelled[:40]),
        "dataset/dev.csv": table(("sequence", "label"), labelled[40:56]),
        "dataset/test.csv": table(("sequence", "label"), labelled[56:]),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write_demo_run(folder):
    shutil.copytree(SAVED / "ldarnet", folder / "runs" / "demo" / "model")
