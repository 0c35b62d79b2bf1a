"""The processes of a run, one on each host: how they meet, agree and part.

The first is the lead, which alone logs and writes everything but the checkpoints' shards. Every
host must reach the calls here in the same order. With one process, none of them communicates.
"""

import contextlib
import itertools
import json
import logging
import os
import re
import socket
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
from jax._src import distributed

from jaxdna.errors import UserError

T = TypeVar("T")

# The lead may be packing genomes for hours. A host that dies meanwhile is noticed by its heartbeat.
_PATIENCE_MS = 7 * 24 * 3600 * 1000
_GRACE_MS = 5000
_LOOPBACK = ("localhost", "127.0.0.1")
_LOST_CONTACT = re.compile(r"Gloo|remote process exited|CoordinationService|stopped sending heartbeats")
_exchanges = itertools.count()

logger = logging.getLogger(__name__)


def connect(coordinator: str | None = None, hosts: int | None = None, host: int | None = None) -> None:
    """Joins this process to the others of its run. Call it before JAX's first computation.

    `coordinator` is host 0's `NAME:PORT`, and `host` counts from 0. Without arguments, the tasks
    of a SLURM step join each other, and any other process stays alone, as it does with `hosts=1`.
    """
    if hosts == 1 and not host:
        return
    given = [value is not None for value in (coordinator, hosts, host)]
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if not any(given) and tasks == 1:
        return
    # JAX would otherwise catch SIGTERM and go on.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator is not None and hosts is not None and host is not None:
        _connect_to(coordinator, hosts, host)
    elif any(given):
        raise UserError("give --coordinator, --hosts and --host together, or under SLURM none of them")
    else:
        _connect_under_slurm(tasks)
    _require_shared_compilation_cache()


def _connect_to(coordinator: str, hosts: int, host: int) -> None:
    name, _, port = coordinator.rpartition(":")
    if not (name and port.isdecimal() and 0 < int(port) < 65536):
        raise UserError(
            f"--coordinator takes host 0's name and a free port, as in node1:7777, not {coordinator}"
        )
    if not 0 <= host < hosts:
        raise UserError(f"--host counts from 0 and must be below --hosts {hosts}, not {host}")
    local = name in _LOOPBACK
    if host == 0:
        try:
            socket.create_server((name if local else "", int(port))).close()
        except OSError as error:
            raise UserError(
                f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; give --coordinator another"
            ) from None
        logger.info("waiting for %d hosts at %s", hosts, coordinator)
    jax.distributed.initialize(
        coordinator,
        hosts,
        host,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if local else None,
    )


def _connect_under_slurm(tasks: int) -> None:
    if os.environ.get("SLURM_PROCID") == "0":
        logger.info("waiting for the %d tasks of this SLURM step (--hosts 1 keeps each task alone)", tasks)
    jax.distributed.initialize(num_processes=tasks, cluster_detection_method="slurm")
    if slurm_task_owns_its_gpus(os.environ):
        # JAX gives each task the one GPU that has its local number.
        jax.config.update("jax_cuda_visible_devices", os.environ.get("JAX_LOCAL_DEVICE_IDS", "all"))


def slurm_task_owns_its_gpus(environment: Mapping[str, str]) -> bool:
    """Whether no other task sees the GPUs that this one does."""
    alone = environment["SLURM_STEP_NUM_TASKS"] == environment.get("SLURM_STEP_NUM_NODES")
    sees_one = "," not in environment.get("CUDA_VISIBLE_DEVICES", ",")
    return alone or sees_one or "SLURM_GPUS_PER_TASK" in environment


def _require_shared_compilation_cache() -> None:
    """Hosts tune a program's kernels together, so one that found it cached would leave the others waiting."""
    folder = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    if not all(exchange(bool(folder))) or ("://" not in folder and not all_see(Path(folder))):
        jax.config.update("jax_enable_compilation_cache", False)


def count() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_lead() -> bool:
    return count() == 1 or jax.process_index() == 0


def exchange(value: T) -> list[T]:
    """Waits for every host, and returns each one's value, which goes as JSON."""
    if count() == 1:
        return [value]
    client, key = _client(), f"jaxdna/{next(_exchanges)}"
    client.key_value_set(f"{key}/{jax.process_index()}", json.dumps(value))
    client.wait_at_barrier(key, _PATIENCE_MS)
    values = {int(name.rpartition("/")[2]): text for name, text in client.key_value_dir_get(f"{key}/")}
    return [json.loads(values[host]) for host in range(count())]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Waits for every host after the block. A refusal on one of them is raised on all."""
    try:
        yield
    except (UserError, OSError) as error:
        exchange(str(error))
        raise
    for host, problem in enumerate(exchange("")):
        if problem:
            raise UserError(f"on host {host}: {problem}")


def from_lead(work: Callable[[], T]) -> T:
    """Runs `work` on the lead alone, and gives every host its result, which goes as JSON."""
    with together():
        result = work() if is_lead() else None
    return exchange(result)[0]  # type: ignore[return-value]


def lead_first(work: Callable[[], T]) -> T:
    """Runs `work` on the lead and then on the others, which so find whatever it has cached."""
    for turn in (True, False):
        with together():
            if is_lead() == turn:
                result = work()
    return result


def all_see(folder: Path) -> bool:
    """Whether every host finds a file that the lead writes in `folder`."""
    if count() == 1:
        return True
    token = folder / exchange(f".{uuid.uuid4().hex}.partial")[0]
    with contextlib.ExitStack() as stack:
        if is_lead():
            with contextlib.suppress(OSError):
                token.touch()
                stack.callback(token.unlink)
        exchange(None)
        return all(exchange(token.exists()))


def require_same(values: Mapping[str, Any]) -> None:
    """Refuses hosts that were started differently. The keys name the values in the message."""
    first, *others = exchange(dict(values))
    for host, own in enumerate(others, start=1):
        if differing := [name for name in first if own[name] != first[name]]:
            raise UserError(
                f"host {host} and host 0 differ in {' and '.join(differing)}; start every host with the "
                "same command, the same files and as many devices"
            )


def is_lost_contact(error: Exception) -> bool:
    """Whether a collective or the coordinator gave this error, as they do when a host has died."""
    return not isinstance(error, UserError) and bool(_LOST_CONTACT.search(str(error)))


def all_have_failed() -> bool:
    """For a host that is about to exit with an error: whether the others are, within a few seconds."""
    try:
        _client().wait_at_barrier("jaxdna/failed", _GRACE_MS)
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _client() -> Any:
    """The coordinator's store, which needs no device and no compilation, and so works at any moment."""
    return distributed.global_state.client
