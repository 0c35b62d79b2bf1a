"""What a user waits for when embedding: `python -m benchmarks.embedding [PRESET] [--bases N]`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jaxdna
from benchmarks.timing import report
from jaxdna.data.embedded import EMBEDDED_GENOME
from jaxdna.data.sequences import read_sequences


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return round(time.perf_counter() - start, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", nargs="?", default="ldarnet-tiny")
    parser.add_argument("--bases", type=int, default=200_000, help="the length of the long sequence")
    options = parser.parse_args()
    genome = next(read_sequences(EMBEDDED_GENOME)).sequence[: options.bases]

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        environment = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
        # On a GPU, this process and the command's share the card.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        environment |= {"JAXDNA_CACHE": name, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

        def command() -> None:
            arguments = ["embed", folder / "model", folder / "short.fa", "--out", folder / "out.npz"]
            line = [sys.executable, "-m", "jaxdna", *arguments]
            subprocess.run(line, env=environment, check=True, capture_output=True)

        (folder / "short.fa").write_text(f">short\n{genome[:200]}\n")
        figures = {"create_s": seconds(lambda: jaxdna.create(options.preset).save(folder / "model"))}
        figures |= {"first_command_s": seconds(command), "second_command_s": seconds(command)}
        model = jaxdna.load(folder / "model")
    figures["long_with_compilation_s"] = seconds(lambda: model.embed(genome))
    figures["long_bases_per_s"] = round(len(genome) / seconds(lambda: model.embed(genome)))
    report("embedding", preset=options.preset, long_bases=len(genome), **figures)


if __name__ == "__main__":
    main()
