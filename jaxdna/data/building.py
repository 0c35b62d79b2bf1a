"""Building a store once: whole or not at all, and by one process at a time."""

import hashlib
import os
import shutil
from pathlib import Path

import filelock

from jaxdna.cache import cache_folder
from jaxdna.data.files import Paths, find_files
from jaxdna.data.sequences import Progress, read_pieces
from jaxdna.data.store import DATA_FILES, MANIFEST_FILE, VERSION, Store, is_store
from jaxdna.data.store_writer import write_store
from jaxdna.errors import UserError


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _stamp(files: list[Path], column: str | None) -> str:
    """Changes whenever the files may have. Unlike the modification time, the change time is never copied."""
    stats = [(file / MANIFEST_FILE if is_store(file) else file).stat() for file in files]
    states = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
    return _digest(([str(file.resolve()) for file in files], states, column))


def _up_to_date(folder: Path, stamp: str) -> Store | None:
    try:
        store = Store(folder)
    except UserError:
        return None
    return store if store.inputs == stamp else None


def _check_target(out: Path, overwrite: bool) -> None:
    if is_store(out):
        if not overwrite:
            raise UserError(
                f"{out} already holds a store of other or changed files. "
                "Choose another --out, or replace it with --overwrite."
            )
        strangers = {entry.name for entry in out.iterdir()} - {MANIFEST_FILE, *DATA_FILES}
        if strangers:
            raise UserError(f"{out} also holds {min(strangers)}, which would be lost. Move it out first.")
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists and is not a store. Choose a new or empty folder.")


def build_store(
    paths: Paths,
    out: str | os.PathLike[str],
    *,
    column: str | None = None,
    overwrite: bool = False,
    on_progress: Progress | None = None,
) -> Store:
    """Builds a store of `paths` in the folder `out`, unless it is there already."""
    files = find_files(paths)
    out = Path(out).expanduser().resolve()
    partial, replaced, lock = (out.parent / f".{out.name}.{role}" for role in ("partial", "replaced", "lock"))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(lock):
            stamp = _stamp(files, column)
            if store := _up_to_date(out, stamp):
                return store
            _check_target(out, overwrite)
            for leftover in (partial, replaced):
                shutil.rmtree(leftover, ignore_errors=True)
            partial.mkdir()
            try:
                write_store(read_pieces(files, column=column, on_progress=on_progress), partial, stamp)
                if _stamp(files, column) != stamp:
                    raise UserError(f"The input of {out} changed while it was read. Run this again.")
                if is_store(out):
                    out.rename(replaced)
                partial.rename(out)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            shutil.rmtree(replaced, ignore_errors=True)
            return Store(out)
    except OSError as error:
        raise UserError(
            f"The store {out} cannot be written: {error.strerror or error}. Choose a writable place with "
            "room for a quarter of a byte a base, with `prepare --out` or the variable JAXDNA_CACHE."
        ) from None


def open_store(
    paths: Paths, *, column: str | None = None, cache: Path | None = None, on_progress: Progress | None = None
) -> Store:
    """The store that `paths` is, or else one of its files, built in the cache when first needed."""
    files = find_files(paths)
    if len(files) == 1 and is_store(files[0]):
        return Store(files[0])
    name = _digest(([str(file.resolve()) for file in files], column, VERSION))
    folder = (cache or cache_folder()) / "stores" / name
    return _up_to_date(folder, _stamp(files, column)) or build_store(
        files, folder, column=column, overwrite=True, on_progress=on_progress
    )
