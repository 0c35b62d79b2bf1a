"""Timing JAX and PyTorch code the same way, and printing the result."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax

from benchmarks import mkl
from jaxdna_kernels.backends import gpu


def _finish(result: Any) -> None:
    jax.block_until_ready(result)
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _seconds_per_call(call: Callable[[], Any], calls: int) -> float:
    if not gpu():
        # PyTorch's threads spin for a while after their work, at the next contender's cost.
        time.sleep(0.02)
    start = time.perf_counter()
    for _ in range(calls):
        result = call()
    _finish(result)
    return (time.perf_counter() - start) / calls


def milliseconds(
    contenders: Mapping[str, Callable[[], Any]], rounds: int | None = None, warm: bool = False
) -> dict[str, float]:
    """Each contender's median time after a warm-up. Rounds alternate, so that drift hits all alike.

    By default there are from 3 to 9 of them, as many as fit in the time of 30 bursts.
    """
    if not warm:
        for call in contenders.values():
            _finish(call())
    seconds = {name: _seconds_per_call(call, 1) for name, call in contenders.items()}
    # Bursts hide the cost of dispatch, of waiting for the device, and of a CPU's cold caches.
    burst = 0.05 if gpu() else 0.2
    calls = {name: max(1, min(200, int(burst / seconds[name]))) for name in contenders}
    rounds = rounds or max(
        3, min(9, int(30 * burst / sum(calls[name] * seconds[name] for name in contenders)))
    )
    times = [
        {name: _seconds_per_call(call, calls[name]) for name, call in contenders.items()}
        for _ in range(rounds)
    ]
    return {name: 1e3 * statistics.median(row[name] for row in times) for name in contenders}


def setting() -> dict[str, Any]:
    """The hardware, and the versions of the libraries in use."""
    loaded = [name for name in ("jax", "triton", "torch", "transformers") if name in sys.modules]
    versions = {name: sys.modules[name].__version__ for name in loaded}
    return {
        "device": jax.devices()[0].device_kind,
        "cores": len(os.sched_getaffinity(0)),
        "versions": versions | ({"mkl": "unlocked"} if mkl.unlocked() else {}),
    }


def report(benchmark: str, **figures: Any) -> None:
    """Prints one JSON line."""
    print(json.dumps({"benchmark": benchmark, **figures, **setting()}), flush=True)
