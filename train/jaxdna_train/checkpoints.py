"""A run's checkpoints: written in the background, committed by a rename, and checked before use.

Each host writes and reads its own shards, and the lead does the rest. What is stored does not
depend on the mesh.
"""

import dataclasses
import errno
import json
import logging
import os
import re
import shutil
import zlib
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from jaxdna.atomic import whole_file
from jaxdna.errors import UserError
from jaxdna_train import hosts
from jaxdna_train.memory import tree_bytes
from jaxdna_train.step import TrainState

FORMAT_VERSION = 1

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Position:
    """Where a run stands. A batch's windows, strands and masks follow from `seed` and `windows` alone."""

    step: int
    stage: str
    seed: int
    windows: int
    """How many the stage has taken from its data."""


def saved_steps(folder: Path) -> list[int]:
    names = (re.fullmatch(r"step-(\d+)", path.name) for path in folder.glob("step-*"))
    return sorted(int(name[1]) for name in names if name)


class Checkpoints:
    """Holds the newest `keep` checkpoints and those of the `permanent` steps. Close it after use."""

    def __init__(self, folder: Path, keep: int, permanent: Collection[int]) -> None:
        self._folder, self._keep, self._permanent = folder.absolute(), keep, permanent
        self._scratch = self._folder / "unfinished"
        self._orbax = ocp.StandardCheckpointer()
        self._worker = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def newest_intact(self) -> Position | None:
        """Names and sets aside damaged checkpoints newer than the one returned. None means step 0."""
        values = hosts.from_lead(self._find_newest_intact)
        return Position(**values) if values else None

    def _find_newest_intact(self) -> dict[str, Any] | None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        steps = saved_steps(self._folder)
        damage: dict[Path, str] = {}
        while steps and (problem := _find_damage(self._path(steps[-1]))):
            damage[self._path(steps.pop())] = problem
        # A lone checkpoint is the run's first, so the one before it is the start.
        if not steps and len(damage) > 1:
            listed = "; ".join(f"{path.name}: {problem}" for path, problem in damage.items())
            raise UserError(
                f"every checkpoint in {self._folder} is damaged ({listed}); "
                f"go on from the saved model with --init {self._folder.parent} and a new --out"
            )
        for path, problem in damage.items():
            before = f"the one of step {steps[-1]}" if steps else "the start"
            logger.warning("checkpoint %s is damaged (%s); going back to %s", path, problem, before)
            shutil.rmtree(path.with_suffix(".damaged"), ignore_errors=True)
            path.rename(path.with_suffix(".damaged"))
        return _read_position(self._path(steps[-1])) if steps else None

    def any_set_aside(self) -> bool:
        return any(self._folder.glob("*.damaged"))

    def restore(self, step: int, shapes: TrainState) -> TrainState:
        """The state, sharded as `shapes` says."""
        return self._orbax.restore(self._path(step) / "state", shapes)

    def require_space(self, state: TrainState) -> None:
        """Room for one more checkpoint, and for the model that is written after it."""
        needed = tree_bytes(state) + tree_bytes(state.variables)
        free = shutil.disk_usage(self._folder.parent).free
        if needed > free:
            raise self._cannot_write(
                f"it takes {needed / 1e6:,.1f} MB and the disk has {free / 1e6:,.1f} MB free"
            )

    def save(self, state: TrainState, position: Position, then: Callable[[], None]) -> None:
        """Returns once the state is copied, so that the next step may overwrite it. The lead calls `then`."""
        self.wait()
        hosts.from_lead(lambda: self._make_room(state))
        self._orbax.save(self._scratch / "state", state)
        self._saving = self._worker.submit(self._commit, position, then)

    def wait(self) -> None:
        """Waits for the save in progress, and raises its error if it failed."""
        saving, self._saving = self._saving, None
        if saving is not None:
            saving.result()

    def raise_if_failed(self) -> None:
        """Does not wait. A run should not train on for hours after its disk has filled up."""
        if self._saving is not None and self._saving.done():
            self.wait()

    def close(self) -> None:
        try:
            self.wait()
        finally:
            self._worker.shutdown()
            self._orbax.close()

    def _path(self, step: int) -> Path:
        return self._folder / f"step-{step:08d}"

    def _make_room(self, state: TrainState) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        self.require_space(state)
        self._scratch.mkdir(parents=True)

    def _cannot_write(self, cause: str) -> UserError:
        return UserError(
            f"cannot write a checkpoint in {self._folder}: {cause}; "
            "any earlier ones are intact, so free some space and run the same command again"
        )

    def _commit(self, position: Position, then: Callable[[], None]) -> None:
        try:
            self._orbax.wait_until_finished()
            if not hosts.is_lead():
                return
            _seal(self._scratch, position)
            self._scratch.rename(self._path(position.step))
            then()
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError.
            if hosts.is_lead():
                shutil.rmtree(self._scratch, ignore_errors=True)
            raise self._cannot_write(lack_of_space(error) or str(error).partition(" [")[0]) from None
        for step in saved_steps(self._folder)[: -self._keep]:
            if step not in self._permanent:
                # Renamed first, so that a kill leaves no half-deleted checkpoint.
                shutil.rmtree(self._path(step).rename(self._scratch))


def lack_of_space(error: Exception) -> str | None:
    """The system's words for a full disk or quota. TensorStore and safetensors only quote its number."""
    quoted = re.search(r"(?:os_error_code='|os error )(\d+)", str(error))
    number = int(quoted[1]) if quoted else getattr(error, "errno", 0)
    return os.strerror(number) if number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else None


def _seal(checkpoint: Path, position: Position) -> None:
    with whole_file(checkpoint / "position.json") as file:
        file.write_text(json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(position)}))
    files = sorted(path for path in checkpoint.rglob("*") if path.is_file())
    checksums = {path.relative_to(checkpoint).as_posix(): _checksum(path) for path in files}
    with whole_file(checkpoint / "checksums.json") as file:
        file.write_text(json.dumps(checksums))


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _find_damage(checkpoint: Path) -> str | None:
    try:
        checksums = dict(json.loads((checkpoint / "checksums.json").read_bytes()))
    except FileNotFoundError:
        return "checksums.json is missing"
    except (ValueError, TypeError):
        return "checksums.json is cut off or altered"
    for name, checksum in checksums.items():
        if not (checkpoint / name).is_file():
            return f"{name} is missing"
        if _checksum(checkpoint / name) != checksum:
            return f"{name} is cut off or altered"
    return None if "position.json" in checksums else "checksums.json is altered"


def _read_position(checkpoint: Path) -> dict[str, Any]:
    values = json.loads((checkpoint / "position.json").read_bytes())
    if (version := values.pop("format_version")) != FORMAT_VERSION:
        raise UserError(f"{checkpoint} has format version {version}, not {FORMAT_VERSION}; upgrade jaxdna")
    return values
