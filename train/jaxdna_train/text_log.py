"""Where a run's log lines go."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxdna_train import hosts

_LOGGERS = ("jaxdna", "jaxdna_kernels", "jaxdna_train")


def hush_failed_writes() -> None:
    """For a command. Orbax prints a traceback for each array that it fails to write, before it raises."""
    logging.getLogger("absl").addFilter(lambda record: record.levelno != logging.ERROR)

    def report(unraisable: "sys.UnraisableHookArgs") -> None:
        # The writes that were under way then finish with nobody waiting for them.
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = report


@contextlib.contextmanager
def only_the_lead_logging() -> Iterator[None]:
    with _logging_levels(lambda level: level if hosts.is_lead() else logging.ERROR):
        yield


@contextlib.contextmanager
def logging_to(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    # The next write to the metrics reports a full disk, and more clearly.
    handler.handleError = lambda record: None  # type: ignore[method-assign]
    with contextlib.ExitStack() as stack:
        stack.callback(handler.close)
        stack.enter_context(_logging_levels(lambda level: min(level, logging.INFO)))
        for logger in map(logging.getLogger, _LOGGERS):
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        yield


@contextlib.contextmanager
def _logging_levels(change: Callable[[int], int]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, _LOGGERS):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(change(logger.getEffectiveLevel()))
        yield
