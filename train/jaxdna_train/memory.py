"""Refusing a step that cannot fit, and naming the setting to lower when memory runs out."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import jax
import psutil
from jaxtyping import PyTree

from jaxdna.errors import UserError
from jaxdna_train.config import Stage

_CONTAINER = Path("/sys/fs/cgroup")


def tree_bytes(tree: PyTree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def free_bytes() -> int:
    """What the device can still allocate. On a CPU, Linux would grant more and then kill the process."""
    statistics = jax.local_devices()[0].memory_stats() or {}
    if statistics.get("bytes_limit"):
        return statistics["bytes_limit"] - statistics["bytes_in_use"]
    resident = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - resident for limit in _cgroup_limits())])


def require_room_for_state(state: PyTree) -> None:
    """Called before any of it is allocated. Gradients take as much again as the weights."""
    needed, free = tree_bytes(state) + tree_bytes(state.variables), free_bytes()
    if needed > free:
        raise UserError(
            f"out of memory: the weights, gradients and optimiser state take {_gib(needed)} whatever the "
            f"batch, and {_gib(free)} is free; lower the sizes under `model`, or choose a smaller preset"
        )


def step_bytes(step: jax.stages.Compiled) -> int:
    """What the compiled step needs besides the state, which it takes over and returns."""
    analysis = step.memory_analysis()
    assert analysis is not None
    held = analysis.temp_size_in_bytes + analysis.argument_size_in_bytes + analysis.output_size_in_bytes
    return held - 2 * analysis.alias_size_in_bytes


def require_room_for_step(step: jax.stages.Compiled, state: PyTree, stage: Stage) -> None:
    """Called once the state is allocated."""
    # On a CPU, the copy that a checkpoint is written from shares the memory with the running step.
    needed, free = (
        step_bytes(step),
        free_bytes() - (tree_bytes(state) if jax.default_backend() == "cpu" else 0),
    )
    if needed > free:
        rows = int(0.8 * stage.data.rows * free / needed)
        raise UserError(
            f"out of memory: a step needs {_gib(needed)} and {_gib(max(free, 0))} is free; "
            + _cure(stage, rows)
        )


@contextlib.contextmanager
def explaining_exhaustion(stage: Stage) -> Iterator[None]:
    try:
        yield
    except (MemoryError, ValueError, jax.errors.JaxRuntimeError) as error:
        exhausted = isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
        if isinstance(error, UserError) or not (exhausted or "out of memory" in str(error).lower()):
            raise
        raise UserError(f"out of memory; {_cure(stage, stage.data.rows // 2)}") from None


def _cure(stage: Stage, rows: int) -> str:
    cures = []
    if stage.data.rows > 1:
        cures.append(f"lower data.micro_batch from {stage.data.rows} (--set data.micro_batch={max(rows, 1)})")
    if not stage.execution.remat:
        cures.append("recompute activations (--set execution.remat=true)")
    if not cures:
        return f"lower data.length from {stage.data.length}, or choose a smaller model"
    return f"{' or '.join(cures)}, which leaves the result as it is"


def _cgroup_limits() -> Iterator[int]:
    """The limits of a container or a batch job, which may be set on any of this process's groups."""
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for level in (Path(group), *Path(group).parents):
            file = _CONTAINER / controllers / str(level).lstrip("/") / name
            with contextlib.suppress(OSError, ValueError):  # No such limit, or "max".
                yield int(file.read_text())


def _gib(count: int) -> str:
    return f"{count / 2**30:,.2f} GiB"
