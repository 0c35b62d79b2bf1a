"""The folder in which finished runs are kept, so that a job that was stopped goes on from them."""

import contextlib
import json
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from jaxdna.atomic import PARTIAL_SUFFIX, whole_file
from jaxdna.checkpoints.hugging_face import read_json_object
from jaxdna.errors import UserError
from jaxdna.model import Model

VERSION = 1
_JOB, _LOCK = "job.json", ".lock"


class BusyError(UserError):
    """Another process is working in the folder."""


class Ledger:
    """With no folder, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    def read(self, name: str) -> dict[str, Any] | None:
        file = self.folder and self.folder / f"{name}.json"
        return read_json_object(file) if file and file.is_file() else None

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        if self.folder:
            file = self.folder / f"{name}.json"
            file.parent.mkdir(parents=True, exist_ok=True)
            with whole_file(file) as partial:
                partial.write_text(json.dumps(_without_nan(content), indent=1) + "\n", encoding="utf-8")


@contextlib.contextmanager
def open_ledger(
    folder: Path | None, kind: str, job: Mapping[str, Any], shared: bool = False
) -> Iterator[Ledger]:
    """Holds a folder that is new, empty, or left by the same `job`. In a `shared` one it waits its turn."""
    if folder is None:
        yield Ledger(None)
        return
    if folder.exists() and not (folder.is_dir() and (_is_vacant(folder) or (folder / _JOB).is_file())):
        raise UserError(f"{folder} exists, and is left as it is; choose a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / _LOCK, blocking=shared)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise BusyError(f"another process is writing to {folder}; wait for it, or choose another") from None
    try:
        ledger = Ledger(folder)
        wanted = json.loads(json.dumps({"format": f"jaxdna-{kind}", "version": VERSION, **job}))
        # A job that failed before it finished anything must not stand in the way of its own correction.
        if (found := ledger.read("job")) is None or (
            not shared and _is_vacant(folder, _JOB) and _is_ours(found)
        ):
            ledger.write("job", wanted)
        elif changed := [key for key in wanted if found.get(key) != wanted[key]]:
            raise UserError(
                f"{folder} holds other work: its {changed[0]} is {found.get(changed[0])!r}, not "
                f"{wanted[changed[0]]!r}. Repeat that command to resume it, or choose another --out."
            )
        yield ledger
    finally:
        lock.release()


def model_fingerprint(model: Model) -> str:
    checksum = zlib.crc32(model.config.model_dump_json().encode())
    for leaf in jax.tree.leaves(model.variables):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    return f"{checksum:08x}"


def _is_ours(job: Mapping[str, Any]) -> bool:
    return str(job.get("format")).startswith("jaxdna-")


def _is_vacant(folder: Path, *allowed: str) -> bool:
    return all(path.name in (_LOCK, *allowed) or path.suffix == PARTIAL_SUFFIX for path in folder.iterdir())


def _without_nan(content: Mapping[str, Any]) -> Any:
    """JSON has no NaN."""
    return json.loads(json.dumps(content), parse_constant=lambda _: None)
