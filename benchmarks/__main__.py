"""Checks values, times jaxdna beside its peers, and writes results.json, results.md and results.png.

A PIECE is a name or the start of one, such as `gpu`, `gpu/ssd` or `cpu/*-tiny`. The default is every piece
for this machine's device. Running more pieces into the same folder adds them to its results.
"""

import argparse
import concurrent.futures
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import mkl, pieces, results
from benchmarks.sharing import Machine
from jaxdna.cli.compilation_cache import use_compilation_cache


def environment(piece: str, share: str, preloaded: Path | None) -> dict[str, str]:
    defaults = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TRITON_CACHE_AUTOTUNING": "1"}
    forced = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    if piece.startswith("gpu/"):
        forced = {"JAX_PLATFORMS": "cuda,cpu"}
    if share == "peers":
        # There JAX only draws the weights, and must give their memory back.
        forced["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"
    if preloaded:
        forced["LD_PRELOAD"] = f"{preloaded} {os.environ.get('LD_PRELOAD', '')}"
    return defaults | dict(os.environ) | forced


def run_worker(
    piece: str, share: str, machine: Machine, out: Path, only: list[str] | None, preloaded: Path | None
) -> bool:
    """Whether it came to its end. Its rows and its log go to `out/parts`."""
    part = out / "parts" / f"{piece}, {share}".replace("/", "-")
    command = [sys.executable, "-m", "benchmarks.worker", piece, share, machine.folder, f"{part}.jsonl"]
    command += ["--only", *only] if only else []
    with Path(f"{part}.log").open("w") as log:
        worker = subprocess.Popen(command, env=environment(piece, share, preloaded), stdout=log, stderr=log)
    machine.join(worker.pid)
    failed = worker.wait()
    machine.leave(worker.pid)
    print(f"{piece}, {share}: {f'failed; see {part}.log' if failed else 'done'}", file=sys.stderr)
    return not failed


def run(names: list[str], out: Path, jobs: int, only: list[str] | None, unlock_mkl: bool) -> bool:
    (out / "parts").mkdir(parents=True, exist_ok=True)
    for name in names:
        for stale in (out / "parts").glob(f"{name}, *".replace("/", "-")):
            stale.unlink()
    with tempfile.TemporaryDirectory() as folder, concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        machine = Machine(Path(folder))
        preloaded = mkl.unlocking_library(Path(folder)) if unlock_mkl else None
        workers = [
            pool.submit(run_worker, name, share, machine, out, only, preloaded)
            for name in names
            for share in pieces.PIECES[name].shares
        ]
        try:
            return all([worker.result() for worker in workers])  # noqa: C419
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            machine.signal_others(signal.SIGKILL)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("pieces", nargs="*", metavar="PIECE", help=f"of {', '.join(pieces.PIECES)}")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="default: %(default)s")
    parser.add_argument("--only", nargs="+", metavar="PEER", help="these peers alone, named as in the table")
    parser.add_argument("--jobs", type=int, help="processes that compile at once; one is timed at a time")
    parser.add_argument("--unlock-mkl", action="store_true", help="give PyTorch AVX-512 matmuls on AMD too")
    parser.add_argument("--report", action="store_true", help="run nothing; write the results again")
    options = parser.parse_args(arguments)
    try:
        names = pieces.select(options.pieces or ["gpu" if shutil.which("nvidia-smi") else "cpu"])
    except LookupError as error:
        parser.error(str(error))

    use_compilation_cache()
    jobs = options.jobs or min(max((os.cpu_count() or 1) // 2, 1), 8)
    finished = options.report or run(names, options.out, jobs, options.only, options.unlock_mkl)
    lines = [line for part in options.out.glob("parts/*.jsonl") for line in part.read_text().splitlines()]
    if not lines:
        sys.exit(f"{options.out} holds no results")
    comparisons = results.compare(map(json.loads, lines))
    print(results.write(comparisons, options.out))
    return 0 if finished and all(each.sound for each in comparisons if each.piece in names) else 1


if __name__ == "__main__":
    sys.exit(main())
