"""Refusing a step that cannot fit, and naming the setting to lower when memory runs out."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import jax
import psutil
from jax.sharding import Mesh
from jaxtyping import PyTree

from jaxdna.errors import UserError
from jaxdna_train.config import Stage

_CONTAINER = Path("/sys/fs/cgroup")


def tree_bytes(tree: PyTree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def shard_bytes(tree: PyTree) -> int:
    """What each device holds of a tree whose leaves carry their shardings."""
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in leaves)


def free_bytes() -> int:
    """What each device can still allocate. On a CPU, Linux would grant more and then kill the process."""
    statistics = [device.memory_stats() or {} for device in jax.local_devices()]
    if statistics[0].get("bytes_limit"):
        return min(each["bytes_limit"] - each["bytes_in_use"] for each in statistics)
    resident = psutil.Process().memory_info().rss
    free = min([psutil.virtual_memory().available, *(limit - resident for limit in _cgroup_limits())])
    return free // len(statistics)


def require_room_for_state(state: PyTree, mesh: Mesh) -> None:
    """Called before any of it is allocated. Gradients take at least as much again as the weights."""
    needed, free = shard_bytes(state) + shard_bytes(state.variables), free_bytes()
    if needed > free:
        cures = [*_mesh_cures(mesh), "lower the sizes under `model`", "choose a smaller preset"]
        raise UserError(
            f"out of memory: the weights, gradients and optimiser state take {_gib(needed)} on a device "
            f"whatever the batch, and {_gib(free)} is free; {', or '.join(cures)}"
        )


def step_bytes(step: jax.stages.Compiled) -> int:
    """What the compiled step needs on each device besides the state, which it takes over and returns."""
    analysis = step.memory_analysis()
    assert analysis is not None
    held = analysis.temp_size_in_bytes + analysis.argument_size_in_bytes + analysis.output_size_in_bytes
    return held - 2 * analysis.alias_size_in_bytes


def require_room_for_step(step: jax.stages.Compiled, state: PyTree, stage: Stage, mesh: Mesh) -> None:
    """Called once the state is allocated."""
    # On a CPU, the copy that a checkpoint is written from shares the memory with the running step.
    copy = shard_bytes(state) if jax.default_backend() == "cpu" else 0
    needed, free = step_bytes(step), free_bytes() - copy
    if needed > free:
        raise UserError(
            f"out of memory: a step needs {_gib(needed)} on a device and {_gib(max(free, 0))} is free; "
            + _cure(stage, mesh, 0.8 * free / needed)
        )


@contextlib.contextmanager
def explaining_exhaustion(stage: Stage, mesh: Mesh) -> Iterator[None]:
    try:
        yield
    except (MemoryError, ValueError, jax.errors.JaxRuntimeError) as error:
        exhausted = isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
        if isinstance(error, UserError) or not (exhausted or "out of memory" in str(error).lower()):
            raise
        raise UserError(f"out of memory; {_cure(stage, mesh, 0.5)}") from None


def _cure(stage: Stage, mesh: Mesh, share_to_keep: float) -> str:
    cures, rows = [], stage.data.rows(mesh.size)
    if rows > 1:
        fewer = max(int(rows * share_to_keep), 1)
        cures.append(f"lower data.micro_batch from {rows} (--set data.micro_batch={fewer})")
    if not stage.execution.remat:
        cures.append("recompute activations (--set execution.remat=true)")
    cures = cures or _mesh_cures(mesh)
    if not cures:
        return f"lower data.length from {stage.data.length}, or choose a smaller model"
    return f"{' or '.join(cures)}, which leaves the result as it is"


def _mesh_cures(mesh: Mesh) -> list[str]:
    options = f"--set mesh.data=1 --set mesh.expert={mesh.shape['expert']}"
    return [f"split the optimiser's state over all devices ({options})"] if mesh.shape["data"] > 1 else []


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
