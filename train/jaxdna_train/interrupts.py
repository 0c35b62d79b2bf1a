"""Putting off Ctrl-C and SIGTERM until the run has saved."""

import contextlib
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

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
    if received:
        logger.info("Stopped after saving; the same command resumes the run.")
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # The program's own handler has returned, but this run is unfinished.
