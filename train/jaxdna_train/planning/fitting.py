"""Finding settings under which a stage fits. Sizes guide the search, and only a compilation decides."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

Settings = Mapping[str, Any]


class Trial(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def bytes_per_device(self) -> int: ...


def find_fit(
    first: Trial,
    fixed_bytes: int,
    usable_bytes: int,
    remedies: Settings,
    attempt: Callable[[Settings], Trial],
) -> tuple[Settings, Trial]:
    """The mildest settings found to fit, or else the leanest, with their trial.

    It lowers the micro-batch first, and then adds the `remedies` in order. `fixed_bytes` is no more
    than what a step holds whatever its batch.
    """
    settings: dict[str, Any] = {}
    trial, left = first, list(remedies.items())
    while trial.bytes_per_device > usable_bytes and (trial.rows > 1 or left):
        per_row = max(trial.bytes_per_device - fixed_bytes, 1) / trial.rows
        rows = min(int((usable_bytes - fixed_bytes) / per_row), trial.rows - 1)
        # After a miss, halving keeps the compilations few.
        rows = min(rows, trial.rows // 2) if settings else rows
        if trial.rows > 1:
            settings["data.micro_batch"] = max(rows, 1)
        if rows < 1 and left:
            settings.update([left.pop(0)])
        trial = attempt(settings)
    return settings, trial
