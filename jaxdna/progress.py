"""How a job tells its caller how far it has come."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Protocol


class Advance(Protocol):
    def __call__(self, amount: float = 1, note: str | None = None) -> None: ...


ProgressBar = Callable[[str, float, float], contextlib.AbstractContextManager[Advance]]
"""Takes a description, the total and the amount already done."""
ReadingBar = Callable[[str], contextlib.AbstractContextManager[Callable[[int, int], None]]]
"""Takes a description, and yields the readers' `on_progress(done_bytes, total_bytes)`."""


@contextlib.contextmanager
def no_progress_bar(description: str, total: float, completed: float) -> Iterator[Advance]:
    yield lambda amount=1, note=None: None


@contextlib.contextmanager
def no_reading_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    yield lambda done, total: None
