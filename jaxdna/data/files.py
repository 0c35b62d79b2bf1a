"""Finding a user's files and opening them."""

import contextlib
import glob
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from jaxdna.data.store import is_store
from jaxdna.errors import UserError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
"""One or several files, folders, globs or stores."""

SEQUENCE_SUFFIXES = (
    *(".fa", ".fasta", ".fna", ".fas", ".fsa", ".ffn", ".fq", ".fastq"),
    *(".gb", ".gbk", ".gbff", ".genbank", ".2bit", ".parquet", ".pq"),
)
TABLE_SUFFIXES = (".csv", ".tsv")
BARE_SUFFIXES = (".txt",)

_GZIP_MAGIC = b"\x1f\x8b"
# Both are fixed by section 4.1 of the SAM specification.
_BGZF_FIELD = b"BC\x02\x00"
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    """Whether the name ends so, in any case and with or without .gz."""
    return path.name.lower().removesuffix(".gz").removesuffix(".bgz").endswith(suffixes)


def _refuse_unreadable(error: OSError) -> None:
    raise UserError(f"{error.filename} cannot be read: {error.strerror}.")


def _files_under(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder, onerror=_refuse_unreadable, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    # Beside sequence files, a table or a text is a note about them.
    for suffixes in (SEQUENCE_SUFFIXES, TABLE_SUFFIXES, BARE_SUFFIXES):
        if chosen := [file for file in found if has_suffix(file, suffixes)]:
            return sorted(chosen)
    return []


def _expand_folder(path: Path) -> list[Path]:
    return _files_under(path) if path.is_dir() and not is_store(path) else [path]


def _expand(given: str | os.PathLike[str]) -> list[Path]:
    if not os.fspath(given):
        raise UserError("The path of the sequences is empty. Give a file, a folder or a glob.")
    path = Path(given).expanduser()
    if os.path.lexists(path):
        found = _expand_folder(path)
    else:
        matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches and re.fullmatch("[ACGTUN]{8,}", str(given), re.IGNORECASE):
            raise UserError(
                f"{str(given)[:20]}... is a sequence, where a file's path belongs. Save it as FASTA, "
                "or in Python give {'name': sequence}."
            )
        if not matches:
            raise UserError(f"{path} does not exist, and matches no file as a glob. Check the path.")
        found = [file for match in matches for file in _expand_folder(match)]
        # `genomes/*` also matches indexes and annotation, while `*.txt` means what it says.
        found = [file for file in found if has_suffix(file, SEQUENCE_SUFFIXES) or is_store(file)] or found
    if not found:
        raise UserError(
            f"{path} holds no sequence file. In a folder their names must end in "
            f"{', '.join(SEQUENCE_SUFFIXES + TABLE_SUFFIXES + BARE_SUFFIXES)}, with or without .gz; "
            "name other files directly."
        )
    return found


def find_files(paths: Paths) -> list[Path]:
    """The files and stores that `paths` stand for, each once: as given, and by name within a folder."""
    files: dict[str, Path] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        for file in _expand(given):
            if not (file.is_file() or is_store(file)):
                raise UserError(f"{file} is a pipe, a device or a broken link. Give a saved file.")
            files.setdefault(os.path.realpath(file), file)
    if not files:
        raise UserError("No sequence file was given. Give a file, a folder or a glob.")
    return list(files.values())


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Opens a file. Failures to read or decompress it within the block become a UserError."""
    try:
        with path.open("rb") as stream:
            yield stream
    except EOFError:
        raise UserError(f"{path} is cut off: its compressed data ends early. Copy it again.") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged: {error}. Copy it again.") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from None


def as_text(stream: BinaryIO) -> io.TextIOWrapper:
    """The text of a plain, gzip or BGZF file, whatever its line ends."""
    stream.seek(0)
    head = stream.read(16)
    compressed = head.startswith(_GZIP_MAGIC)
    if compressed and head.endswith(_BGZF_FIELD):
        # Cut between two blocks, BGZF is still valid gzip.
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(0, size - len(_BGZF_END)))
        if stream.read() != _BGZF_END:
            raise EOFError
    stream.seek(0)
    content = gzip.GzipFile(fileobj=stream) if compressed else stream
    return io.TextIOWrapper(content, encoding="utf-8-sig", errors="replace")
