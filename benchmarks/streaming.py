"""Embedding at scale.

`python -m benchmarks.streaming memory GENOME`: the command's peak memory, on the genome and on a tenth.
`python -m benchmarks.streaming mixed`: a file of mixed lengths, against one of equal lengths.
"""

import argparse
import contextlib
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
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
    compiled: list[str] = []

    def listen(event: str, seconds: float, fun_name: str = "", **_: Any) -> None:
        if "backend_compile" in event and "_map_rows" in fun_name:
            compiled.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    files = {"mixed": lengths, "equal": np.full(lengths.sum() // equal // 2, equal)}
    for name, own in files.items():
        starts = rng.integers(len(genome) - own)
        records = (f">{i}\n{genome[x : x + n]}\n" for i, (x, n) in enumerate(zip(starts, own, strict=True)))
        (folder / f"{name}.fa").write_text("".join(records))
    start = time.process_time()
    embed(model, folder / "mixed.fa", out=folder / "out.npz")
    figures: dict[str, Any] = {
        "bases": int(lengths.sum()),
        "shapes": len(compiled),
        "first_processor_s": round(time.process_time() - start),
    }
    model.embed([genome[:equal]] * 256)

    # The machine's speed drifts, so the two files take turns of a few batches each.
    seconds, done = {name: np.zeros(2) for name in files}, dict.fromkeys(files, 0.0)
    turn = threading.Condition()

    def run(name: str) -> None:
        began = np.zeros(2)

        def take_turns(bases: float = 0, note: str | None = None) -> None:
            nonlocal began
            done[name] += bases / files[name].sum()
            if began.any() and done[name] < min(done.values()) + 0.04:
                return
            seconds[name] += _clocks() - began if began.any() else 0
            turn.notify_all()
            turn.wait_for(lambda: done[name] <= min(done.values()))
            began = _clocks()

        with turn:
            take_turns()
            bar = contextlib.nullcontext(take_turns)
            embed(model, folder / f"{name}.fa", out=folder / f"{name}.npz", progress=lambda *_: bar)
            seconds[name] += _clocks() - began
            done[name] = math.inf
            turn.notify_all()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, files))
    rates = {name: own.sum() / seconds[name] for name, own in files.items()}
    figures |= {f"{name}_bases_per_s": rate.round().tolist() for name, rate in rates.items()}
    return {
        **figures,
        "ratio": (rates["mixed"] / rates["equal"]).round(3).tolist(),
        "pairs": "clock, processor",
    }


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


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
