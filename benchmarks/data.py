"""The rate and peak memory of building a store, and the loader's rate on one core.

python -m benchmarks.data [--megabases 300 3000] [--reads 2000000] [--scratch FOLDER]
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import report
from jaxdna.data.config import DataConfig
from jaxdna.data.corpus import open_corpus
from jaxdna.data.masking import BASE_MASKING
from jaxdna.data.pipeline import training_batches
from jaxdna.data.tokenizer import BASE_TOKENIZER

LINE = 60
BLOCK_LINES = 100_000
CHROMOSOME_BLOCKS = 42
READ_LENGTH = 150

# The peak that `wait` reports would count this process's memory, which the child has until it starts.
PREPARE = """
import atexit, sys
from pathlib import Path
from jaxdna.cli import main
atexit.register(lambda: print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
main(["prepare", *sys.argv[1:], "--json"])
"""


def random_lines(rng: np.random.Generator, lines: int, width: int) -> np.ndarray:
    letters = np.frombuffer(b"ACGTacgt", np.uint8)[rng.integers(8, size=(lines, width + 1), dtype=np.uint8)]
    letters[:, -1] = ord("\n")
    return letters


def write_genome(path: Path, megabases: int) -> None:
    """Soft-masked chromosomes of 252 Mb, with a gap every 6 Mb."""
    block = random_lines(np.random.default_rng(0), BLOCK_LINES, LINE)
    block[:500, :-1] = ord("N")
    with path.open("wb") as file:
        for index in range(-(-megabases * 10**6 // (BLOCK_LINES * LINE))):
            if index % CHROMOSOME_BLOCKS == 0:
                file.write(b">chr%d\n" % (index // CHROMOSOME_BLOCKS + 1))
            file.write(np.roll(block, index, axis=0))


def write_reads(path: Path, reads: int) -> None:
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for first in range(0, reads, BLOCK_LINES):
            lines = random_lines(rng, min(BLOCK_LINES, reads - first), READ_LENGTH)
            file.writelines(b">read%d\n%b" % (first + i, line.tobytes()) for i, line in enumerate(lines))


def measure_build(kind: str, fasta: Path, store: Path) -> None:
    """Times the whole command, start-up included."""
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", PREPARE, fasta, "--out", store], text=True)
    seconds = time.perf_counter() - start
    result, peak_kib = output.splitlines()
    summary = json.loads(result)
    report(
        "store_build",
        input=kind,
        bases=summary["bases"],
        records=summary["records"],
        megabases_per_second=round(summary["bases"] / seconds / 1e6, 1),
        peak_mib=round(int(peak_kib) / 1024),
    )


def measure_loader(kind: str, stores: list[Path], length: int, batch_size: int) -> None:
    start = time.perf_counter()
    corpus = open_corpus(DataConfig(sources=stores, length=length))
    opened = time.perf_counter()
    batches = training_batches(corpus, BASE_TOKENIZER, BASE_MASKING, batch_size=batch_size, seed=0)
    bases = 0
    with contextlib.closing(batches):
        while (seconds := time.perf_counter() - opened) < 1:
            bases += np.count_nonzero(next(batches)["ids"] != BASE_TOKENIZER.pad_id)
    report(
        "loader",
        input=kind,
        sources=len(stores),
        length=length,
        batch_size=batch_size,
        seconds_to_open=round(opened - start, 2),
        megabases_per_second=round(int(bases) / seconds / 1e6, 1),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabases", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--reads", type=int, default=2_000_000)
    parser.add_argument("--scratch", help="a folder with 1.3 bytes free for each base")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        fasta = Path(scratch, "input.fa")
        for megabases in arguments.megabases:
            genome = Path(scratch, f"genome-{megabases}")
            write_genome(fasta, megabases)
            measure_build("chromosomes", fasta, genome)
        for length, batch_size in ((64, 32), (256, 16), (4096, 32), (102_400, 4)):
            measure_loader("chromosomes", [genome], length, batch_size)
        for length in (256, 4096):
            measure_loader("chromosomes", [genome] * 3, length, 32)
        if arguments.reads:
            write_reads(fasta, arguments.reads)
            measure_build("reads", fasta, Path(scratch, "reads"))
            measure_loader("reads", [Path(scratch, "reads")], 256, 32)


if __name__ == "__main__":
    main()
