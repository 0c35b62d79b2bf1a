"""Writing a file or a folder so that it appears whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from jaxdna.errors import UserError

PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which replaces `path` if the block ends without an error."""
    path = path.resolve()
    partial = path.with_name(_partial_name(path))
    try:
        partial.touch()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        mode = partial.stat().st_mode
        yield partial
        # A writer that makes its own temporary file leaves it private to its owner.
        partial.chmod(mode)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_vacant(folder: Path) -> None:
    """Refuses a path that holds anything but what a killed write left behind."""
    if folder.exists() and not (
        folder.is_dir() and all(x.suffix == PARTIAL_SUFFIX for x in folder.iterdir())
    ):
        raise UserError(f"{folder} exists, and is left as it is; choose a new or empty folder")


@contextlib.contextmanager
def whole_folder(path: Path, last: str) -> Iterator[Path]:
    """Yields a folder to fill, whose files become those of a new or empty `path`.

    An existing folder may be a mount or someone's working folder, so it stays and the files move
    into it, ending with the one named `last`.
    """
    path = path.resolve()
    partial = (path if path.exists() else path.parent) / _partial_name(path)
    try:
        partial.mkdir(parents=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        yield partial
        check_vacant(path)
        if not path.exists():
            partial.rename(path)
            return
        for file in sorted(partial.iterdir(), key=lambda file: file.name == last):
            file.rename(path / file.name)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _partial_name(path: Path) -> str:
    return f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
