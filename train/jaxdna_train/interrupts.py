"""Putting off Ctrl-C and SIGTERM until the run has saved, whichever hosts they reach."""

import contextlib
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from jaxdna_train import hosts

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def deferring_interrupts() -> Iterator[Callable[[], bool]]:
    """Yields a test of whether a signal came. It takes effect after the block; a second does so at once."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    handlers = {
        n: handler
        for n, handler in handlers.items()
        if in_main_thread and handler not in (None, signal.SIG_IGN)
    }
    received: list[int] = []

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def remember(number: int, _: FrameType | None) -> None:
        received.append(number)
        restore()

    for number in handlers:
        signal.signal(number, remember)
    try:
        yield lambda: bool(received)
    finally:
        restore()
    if first := max(hosts.exchange(received[0] if received else 0)):
        logger.info("Stopped after saving; the same command resumes the run.")
        jax.distributed.shutdown()
        signal.raise_signal(first)
        raise KeyboardInterrupt  # The program's own handler has returned, but this run is unfinished.


class StopVote:
    """Makes all hosts stop after the same step when any has had a signal.

    The vote is queued on the devices ahead of a step and read behind it, so no device waits for it.
    """

    def __init__(self, mesh: Mesh, interrupted: Callable[[], bool]) -> None:
        self._interrupted = interrupted
        self._ballots = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
        self._tally = jax.jit(jnp.max, out_shardings=NamedSharding(mesh, PartitionSpec()))
        self._result: Array | None = None

    def cast(self) -> None:
        if hosts.count() > 1:
            own = np.full(len(self._ballots.addressable_devices), self._interrupted(), np.int32)
            self._result = self._tally(jax.make_array_from_process_local_data(self._ballots, own))

    def carried(self) -> bool:
        return self._interrupted() if self._result is None else bool(self._result)
