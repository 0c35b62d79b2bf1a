"""Embedding at scale.

`python -m benchmarks.streaming memory GENOME`: the command's peak memory, on the genome and on a tenth.
`python -m benchmarks.streaming mixed`: a file of mixed lengths, against one of equal lengths.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxdna
from benchmarks.timing import report
from jaxdna import presets
from jaxdna.data.embedded import EMBEDDED_GENOME
from jaxdna.data.sequences import read_sequences
from jaxdna.jobs.embed import embed
from jaxdna_train.overrides import parse_assignments, with_overrides


def peak_mebibytes(*arguments: Any) -> int:
    """Of one command. The caller's own peak would count, so a small process stands between."""
    measure = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, sys.executable, "-m", "jaxdna", *map(str, arguments)]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) // 1024


def memory(model: jaxdna.Model, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Both runs find their program in the cache, since compiling takes more memory than running."""
    model.save(folder / "model")
    os.environ |= {"JAXDNA_CACHE": str(folder / "cache"), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    records = list(read_sequences(options.genome))
    bases, figures = sum(len(record.sequence) for record in records), {}
    for name, share in (("warm_up", 1000), ("tenth", 10), ("whole", 1)):
        text = "".join(f">{x.id}\n{x.sequence[: len(x.sequence) // share]}\n" for x in records)
        (folder / "input.fa").write_text(text)
        out = folder / f"out.{options.format}"
        peak = peak_mebibytes(
            "embed", folder / "model", folder / "input.fa", "--out", out, "--pool", options.pool
        )
        figures[f"{name}_mib"] = peak
    ratio = round(figures["whole_mib"] / figures["tenth_mib"], 3)
    return {
        "bases": bases,
        "pool": options.pool,
        **figures,
        "ratio": ratio,
        "out_mib": out.stat().st_size // 2**20,
    }


def mixed(model: jaxdna.Model, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Lengths are log-uniform from 50 to the context. The equal ones need no padding at all."""
    genome, rng = next(read_sequences(EMBEDDED_GENOME)).sequence, np.random.default_rng(0)
    lengths = np.exp(rng.uniform(np.log(50), np.log(model.config.context), options.sequences)).astype(int)
    equal = 2 ** round(np.log2(lengths.mean()))
    compiling: list[tuple[str, float]] = []

    def listen(event: str, seconds: float, fun_name: str = "", **_: Any) -> None:
        if "/compile/" in event and fun_name in ("_forward", "jit(_forward)"):
            compiling.append((event, seconds))

    jax.monitoring.register_event_duration_secs_listener(listen)
    figures: dict[str, Any] = {"bases": int(lengths.sum()), "equal_length": equal}
    for name, own in (("equal", np.full(lengths.sum() // equal // 3, equal)), ("mixed", lengths)):
        starts = rng.integers(len(genome) - own)
        records = (f">{i}\n{genome[x : x + n]}\n" for i, (x, n) in enumerate(zip(starts, own, strict=True)))
        (folder / "input.fa").write_text("".join(records))
        jax.clear_caches()
        compiling.clear()
        start = time.perf_counter()
        embed(model, folder / "input.fa", out=folder / "out.npz")
        total, compile_seconds = time.perf_counter() - start, sum(seconds for _, seconds in compiling)
        figures |= {
            f"{name}_shapes": sum("backend_compile" in event for event, _ in compiling),
            f"{name}_compile_s": round(compile_seconds, 1),
            f"{name}_running_s": round(total - compile_seconds, 1),
            f"{name}_bases_per_s": round(own.sum() / (total - compile_seconds)),
        }
    return figures | {"ratio": round(figures["mixed_bases_per_s"] / figures["equal_bases_per_s"], 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["memory", "mixed"])
    parser.add_argument("genome", nargs="?", default=EMBEDDED_GENOME)
    parser.add_argument("--preset", default="ldarnet-tiny")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="as model.context=1024"
    )
    parser.add_argument("--pool", default="mean")
    parser.add_argument("--format", default="npz")
    parser.add_argument("--sequences", type=int, default=10_000)
    options = parser.parse_args()
    sections = with_overrides(presets.read(options.preset), parse_assignments(options.set))
    model = jaxdna.create(presets.model_config(sections["model"], options.preset))
    with tempfile.TemporaryDirectory() as folder:
        figures = {"memory": memory, "mixed": mixed}[options.what](model, Path(folder), options)
    report(f"streaming {options.what}", preset=options.preset, **figures)


if __name__ == "__main__":
    main()
