"""Writing a stream of records in the store's format, in constant memory."""

import contextlib
import hashlib
import json
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxdna.data import store
from jaxdna.data.alphabet import BASES
from jaxdna.data.sequences import Piece

_BUFFER_SIZE = 1 << 18
_CODE_OF_LETTER = bytes.maketrans(BASES, bytes(range(len(BASES))))
_COMPLEMENT = bytes.maketrans(b"ACGT", b"TGCA")
# Keeps intervals of neighbouring records from touching, so that merging never joins them.
_SPACER = b"A"
_KEY_FLANK = 4096
_RECORD = struct.Struct("<qq8sq")


class _BasePacker:
    """Splits letters into two-bit codes and the edges of the runs of N."""

    def __init__(self, bases_file: BinaryIO, unknown_file: BinaryIO) -> None:
        self._bases_file, self._unknown_file = bases_file, unknown_file
        self._pending = bytearray()
        self._written = 0
        self._ends_unknown = False

    @property
    def position(self) -> int:
        return self._written + len(self._pending)

    def add(self, letters: bytes) -> None:
        self._pending += letters
        if len(self._pending) >= _BUFFER_SIZE:
            self._write_whole_bytes()

    def finish(self) -> None:
        self._pending += _SPACER * (4 - len(self._pending) % 4)
        self._write_whole_bytes()

    def _write_whole_bytes(self) -> None:
        count = len(self._pending) // 4 * 4
        codes = np.frombuffer(self._pending.translate(_CODE_OF_LETTER), np.uint8, count)
        del self._pending[:count]

        unknown = codes == store.N_CODE
        edges = np.flatnonzero(np.diff(unknown, prepend=self._ends_unknown)) + self._written
        self._unknown_file.write(edges.astype("<i8").tobytes())
        self._ends_unknown = bool(unknown[-1])

        # The product gathers the low two bits of each of a word's four bytes in its top byte.
        words = (codes.view("<u4") & 0x03030303) * np.uint32(0x01041040)
        self._bases_file.write((words >> 24).astype(np.uint8).tobytes())
        self._written += count


def _record_entry(start: int, stop: int, flanks: bytes) -> bytes:
    """A record's key is the same for its copies in any file, reverse complements included."""
    reverse = flanks.translate(_COMPLEMENT)[::-1]
    key = hashlib.blake2b(min(flanks, reverse) + b"%d" % (stop - start), digest_size=8).digest()
    return _RECORD.pack(start, stop, key, reverse < flanks)


def _write_records(pieces: Iterable[Piece], files: dict[str, BinaryIO]) -> int:
    packer = _BasePacker(files[store.BASES_FILE], files[store.UNKNOWN_FILE])
    start, flanks, total = None, b"", 0

    def end_record() -> None:
        if start is not None:
            files[store.RECORDS_FILE].write(_record_entry(start, packer.position, flanks))
            packer.add(_SPACER)

    for name, bases, is_first in pieces:
        if is_first:
            end_record()
            files[store.IDS_FILE].write(name.encode(errors="replace") + b"\n")
            start, flanks = packer.position, b""
        packer.add(bases)
        total += len(bases)
        # Without N, since chromosomes begin and end with long gaps.
        flanks += bases.translate(None, b"N") if b"N" in bases else bases
        if len(flanks) > 2 * _KEY_FLANK:
            flanks = flanks[:_KEY_FLANK] + flanks[-_KEY_FLANK:]
    end_record()
    packer.finish()
    return total


def _fingerprint(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in (store.BASES_FILE, store.UNKNOWN_FILE, store.RECORDS_FILE):
        with (folder / name).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def write_store(pieces: Iterable[Piece], folder: Path, inputs: str) -> None:
    """Fills the empty `folder`. `inputs` is a stamp by which to tell later whether the store is stale."""
    names = store.DATA_FILES
    with contextlib.ExitStack() as stack:
        files: dict[str, BinaryIO] = {name: stack.enter_context((folder / name).open("wb")) for name in names}
        bases = _write_records(pieces, files)
        for file in files.values():
            _sync(file)
    manifest = {
        "format": store.FORMAT,
        "version": store.VERSION,
        "bases": bases,
        "sizes": {name: (folder / name).stat().st_size for name in names},
        "fingerprint": _fingerprint(folder),
        "inputs": inputs,
    }
    with (folder / store.MANIFEST_FILE).open("wb") as file:
        file.write(json.dumps(manifest, indent=1).encode())
        _sync(file)
