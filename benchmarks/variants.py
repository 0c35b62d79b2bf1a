"""Speed and memory of scoring: `python -m benchmarks.variants [MODEL] [--sites N] [--genome-mb N]`."""

import argparse
import gzip
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

import jaxdna
from benchmarks.timing import report
from jaxdna.data.embedded import EMBEDDED_GENOME
from jaxdna.data.reference import open_reference
from jaxdna.data.sequences import read_sequences

_MEGABASES_PER_CONTIG = 100


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return round(time.perf_counter() - start, 3)


def private_mb() -> int:
    """Leaves out the mapped genome, whose pages the system can drop."""
    memory = psutil.Process().memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) >> 20


def write_genome(path: Path, megabase: str, count: int) -> None:
    block = gzip.compress(megabase.encode() + b"\n")
    with path.open("wb") as file:
        for number in range(count):
            if number % _MEGABASES_PER_CONTIG == 0:
                file.write(gzip.compress(f">chr{number // _MEGABASES_PER_CONTIG + 1}\n".encode()))
            file.write(block)


def write_snvs(path: Path, megabase: str, sites: int) -> None:
    """Unsorted, with all three alternatives at each site."""
    with path.open("w") as file:
        print("#CHROM", "POS", "ID", "REF", "ALT", sep="\t", file=file)
        for at in np.random.default_rng(0).choice(len(megabase), sites, replace=False):
            print(
                1,
                at + 1,
                ".",
                megabase[at],
                ",".join(sorted(set("ACGT") - {megabase[at]})),
                sep="\t",
                file=file,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="jaxdna-mini")
    parser.add_argument("--sites", type=int, default=200)
    parser.add_argument("--genome-mb", type=int, default=100)
    options = parser.parse_args()
    megabase = next(read_sequences(EMBEDDED_GENOME)).sequence[:1_000_000]
    model = jaxdna.load(options.model)

    with tempfile.TemporaryDirectory() as name:
        os.environ["JAXDNA_CACHE"] = name
        genome, variants, out = (Path(name, file) for file in ("genome.fa.gz", "snvs.vcf", "scores.tsv"))
        write_genome(genome, megabase, options.genome_mb)
        write_snvs(variants, megabase, options.sites)
        before = private_mb()
        figures = {
            f"{turn}_opening_s": seconds(lambda: open_reference(genome)) for turn in ("first", "second")
        }
        figures["opening_mb"] = private_mb() - before

        def score() -> None:
            jaxdna.score(model, variants, genome, out=out)

        def mutagenesis() -> None:
            jaxdna.mutagenesis(model, genome, regions=f"chr1:1001-{1000 + options.sites}", out=out)

        figures["score_with_compilation_s"] = seconds(score)
        figures["sites_per_s"] = round(options.sites / seconds(score), 1)
        figures["mutagenesis_positions_per_s"] = round(options.sites / seconds(mutagenesis), 1)
    report("variants", **vars(options), **figures, private_mb=private_mb())


if __name__ == "__main__":
    main()
