"""How the processes of one run share the machine: they compile together, and are timed one at a time."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

_SETTLE_SECONDS = 0.4


class Machine:
    """`folder` holds the locks, and a file named after each live worker's process id."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.memory = filelock.FileLock(folder / "memory.lock")
        self._clock = filelock.FileLock(folder / "clock.lock")

    def join(self, pid: int) -> None:
        (self.folder / f"{pid}.pid").touch()

    def leave(self, pid: int) -> None:
        """A worker that died while it was being timed has left the others paused."""
        (self.folder / f"{pid}.pid").unlink()
        with self._clock:
            self.signal_others(signal.SIGCONT)

    def signal_others(self, number: int) -> int:
        """Returns how many there are."""
        others = {int(path.stem) for path in self.folder.glob("*.pid")} - {os.getpid()}
        for pid in others:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return len(others)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with self._clock:
            try:
                if self.signal_others(signal.SIGSTOP):
                    # What they have queued on the GPU still runs.
                    time.sleep(_SETTLE_SECONDS)
                yield
            finally:
                self.signal_others(signal.SIGCONT)
