"""Reading the genome store: two bits a base, memory-mapped. docs/data.md describes the format."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike, NDArray

from jaxdna.data.alphabet import BASES
from jaxdna.errors import UserError

FORMAT = "jaxdna-store"
VERSION = 1

MANIFEST_FILE = "jaxdna-store.json"
BASES_FILE = "bases.bin"
UNKNOWN_FILE = "unknown.bin"
RECORDS_FILE = "records.bin"
IDS_FILE = "ids.txt"
DATA_FILES = (BASES_FILE, UNKNOWN_FILE, RECORDS_FILE, IDS_FILE)

RECORD = np.dtype([("start", "<i8"), ("stop", "<i8"), ("key", "<u8"), ("flipped", "<i8")])

N_CODE = BASES.index(b"N")
PAD_CODE = len(BASES)
"""A code is an index into ACGTN, or this for padding."""

_UNPACKED = ((np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3).astype(np.uint8).view("<u4").ravel()
_LETTER_OF_CODE = bytes.maketrans(bytes(range(len(BASES))), BASES)


def is_store(path: Path) -> bool:
    return (path / MANIFEST_FILE).is_file() if path.is_dir() else False


class Store:
    """Records laid end to end on one axis, with one unused position after each."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            manifest = json.loads((folder / MANIFEST_FILE).read_bytes())
            if (manifest["format"], manifest["version"]) != (FORMAT, VERSION):
                raise ValueError(f"it has version {manifest['version']}, and this jaxdna reads {VERSION}")
            self.fingerprint: str = manifest["fingerprint"]
            self.inputs: str = manifest["inputs"]
            self.bases: int = manifest["bases"]
            self._sizes: dict[str, int] = manifest["sizes"]
            self._packed = self._map(BASES_FILE, np.uint8)
            self._unknown_edges = self._map(UNKNOWN_FILE, "<i8")
            self._ids = self._map(IDS_FILE, np.uint8)
            self.records = self._map(RECORDS_FILE, RECORD)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"The store {folder} cannot be used: {error}. Rebuild it with `jaxdna prepare --overwrite`."
            ) from None

    def _map(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        size = (self.folder / name).stat().st_size
        if size != self._sizes[name]:
            raise ValueError(f"{name} is cut off or damaged, with {size:,} bytes for {self._sizes[name]:,}")
        return np.asarray(np.memmap(self.folder / name, dtype, "r")) if size else np.empty(0, dtype)

    @property
    def spans(self) -> NDArray[np.int64]:
        """The start and stop of each record."""
        return self.records.view("<i8").reshape(len(self.records), -1)[:, :2]

    @property
    def unknown_runs(self) -> NDArray[np.int64]:
        """The start and stop of each run of N."""
        return self._unknown_edges.reshape(-1, 2)

    def ids(self) -> Iterator[str]:
        return (line[1].decode() for line in re.finditer(rb"(.*)\n", self._ids.data))

    def summary(self) -> dict[str, Any]:
        return {
            "store": str(self.folder),
            "version": VERSION,
            "records": len(self.records),
            "bases": self.bases,
            "unknown_bases": int(np.diff(self.unknown_runs).sum()),
            "bytes": sum(self._sizes.values()),
            "fingerprint": self.fingerprint,
        }

    def codes(self, windows: NDArray[np.int64], width: int) -> NDArray[np.uint8]:
        """A row of `width` codes for each (start, stop) in `windows`, padded on the right."""
        starts, stops = windows.T
        packed = self._packed.take(starts[:, None] // 4 + np.arange(width // 4 + 2), mode="clip")
        shifted = sliding_window_view(_UNPACKED.take(packed).view(np.uint8), width, axis=1)
        codes = shifted[np.arange(len(windows)), starts % 4]

        # An odd number of edges up to a position means that it is N.
        first, last = self._unknown_edges.searchsorted(windows, "right").T
        for row in np.flatnonzero((first < last) | (first % 2 == 1)):
            edges = self._unknown_edges[first[row] : last[row]] - starts[row]
            is_unknown = np.arange(first[row], last[row] + 1) % 2 == 1
            codes[row, is_unknown.repeat(np.diff(edges, prepend=0, append=width))] = N_CODE
        for row in np.flatnonzero(stops - starts < width):
            codes[row, stops[row] - starts[row] :] = PAD_CODE
        return codes

    def letters(self, start: int, stop: int) -> bytes:
        return self.codes(np.array([[start, stop]]), stop - start).tobytes().translate(_LETTER_OF_CODE)
