"""One process of a run: it compiles its contenders, samples their values and times them."""

import argparse
import contextlib
import functools
import gc
import importlib
import json
import math
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.contest import Contest, Start, Trial, dtype, normal
from benchmarks.pieces import OURS, PIECES, TRAINING, Piece
from benchmarks.sharing import Machine
from benchmarks.timing import milliseconds, setting
from jaxdna_kernels.backends import gpu
from jaxdna_train.allocator import keeping_freed_memory, run_steps_on_the_calling_thread

SAMPLES = 2048
BEGAN = time.perf_counter()
_DENSE, _DENSE_SIZE = "dense matmul", 1536


def sample(array: Any) -> list[float]:
    """Values from all over a JAX or PyTorch array, at a stride that visits every column."""
    size = math.prod(array.shape)
    stride = next(step for step in range(max(size // SAMPLES, 1), size + 2) if math.gcd(step, size) == 1)
    if isinstance(array, jax.Array | np.ndarray):
        return np.asarray(array).ravel()[::stride].astype(np.float32).tolist()
    return array.detach().flatten()[::stride].float().tolist()


@functools.cache
def _dense_matmul() -> Callable[[], jax.Array]:
    matrix = normal(0, (_DENSE_SIZE, _DENSE_SIZE))
    return functools.partial(jax.jit(lambda x: x @ x).lower(matrix).compile(), matrix)


class Session:
    """Gives `emit` a row for each contender and pass: its values and its time, or why it has none."""

    def __init__(self, contest: Contest, machine: Machine, emit: Callable[[dict[str, Any]], None]) -> None:
        self.contest, self.machine, self.emit = contest, machine, emit

    def attempt(self, pass_: str, name: str, action: Callable[[], Any]) -> Any:
        """A peer that is not installed, or cannot do a case, must not cost the others their figures."""
        try:
            return action()
        except Exception as error:
            if not isinstance(error, NotImplementedError | ImportError):
                traceback.print_exc()
            reason = f"{type(error).__name__}: {error}".splitlines()[0][:200]
            self.emit({"pass": pass_, "contender": name, "left_out": reason})
            return None

    def prepared(self, pass_: str, names: list[str]) -> Iterator[tuple[str, Start]]:
        for name in names:
            print(f"{time.perf_counter() - BEGAN:4.0f} s: {pass_}: {name}", file=sys.stderr, flush=True)
            if start := self.attempt(pass_, name, lambda: self.contest.contenders[name](pass_)):  # noqa: B023
                yield name, start

    def measure(self, pass_: str, starts: Mapping[str, Start]) -> None:
        trials: dict[str, Trial] = {}
        values = {}
        for name, start in starts.items():

            def first_run(name: str = name, start: Start = start) -> None:
                trial = start()
                values[name] = [sample(array) for array in trial.values(trial.run())]
                trials[name] = trial

            self.attempt(pass_, name, first_run)
        if not trials:
            return
        # As in the trainer. It is a setting of the process, so PyTorch gains from it too.
        allocator = keeping_freed_memory(0) if pass_ == TRAINING else contextlib.nullcontext()
        flops = self.contest.flops[pass_]
        known = {"flops": flops, "tolerance": self.contest.tolerance}
        runs = {name: trial.run for name, trial in trials.items()}
        # A CPU has no data sheet to go by, and its speed drifts, so its limit is timed in the same rounds.
        if flops and not gpu():
            runs[_DENSE] = _dense_matmul()
        with self.machine.alone(), allocator:
            times = milliseconds(runs, warm=True)
        if flops and _DENSE in times:
            known["floor_ms"] = times.pop(_DENSE) * flops / (2 * _DENSE_SIZE**3)
        for name, ms in times.items():
            self.emit({"pass": pass_, "contender": name, "ms": ms, "values": values[name], **known})

    def run(self, share: str, only: list[str] | None = None) -> None:
        names = [name for name in self.contest.contenders if not only or name == OURS or name in only]
        for pass_ in self.contest.flops:
            if share == "all":
                self.measure(pass_, dict(self.prepared(pass_, names)))
            elif share == pass_:
                for name, start in self.prepared(pass_, [OURS]):
                    # JAX keeps the card's memory until the process ends, and so does this lock.
                    self.machine.memory.acquire()
                    self.measure(pass_, {name: start})
            elif share == "peers":
                for name, start in self.prepared(pass_, [name for name in names if name != OURS]):
                    with self.machine.memory:
                        self.measure(pass_, {name: start})
                        gc.collect()
                        sys.modules["torch"].cuda.empty_cache()


def set_up(piece: Piece) -> Contest:
    return importlib.import_module(f"benchmarks.{piece.module}").contest(**piece.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("piece", choices=PIECES)
    parser.add_argument("share")
    parser.add_argument("locks", type=Path)
    parser.add_argument("rows", type=Path, help="the file to append them to")
    parser.add_argument("--only", nargs="+")
    options = parser.parse_args()
    piece = PIECES[options.piece]
    run_steps_on_the_calling_thread()

    def emit(row: dict[str, Any]) -> None:
        described = {"piece": options.piece, "shape": piece.shape, "dtype": dtype().name, **setting()}
        with options.rows.open("a") as file:
            print(json.dumps(described | row), file=file)

    Session(set_up(piece), Machine(options.locks), emit).run(options.share, options.only)


if __name__ == "__main__":
    main()
