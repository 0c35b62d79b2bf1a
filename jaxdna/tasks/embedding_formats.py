"""Writing a stream of embeddings to an npz or Parquet file, in constant memory."""

import errno
import itertools
import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from jaxdna.errors import UserError
from jaxdna.tasks.embed import Rows
from jaxdna.tasks.result_tables import check_output, new_file

POOLED_VERSION = 1
PER_BASE_VERSION = 2
"""A row is a base, where in version 1 it is a sequence."""

_VALUES_AT_ONCE = 2**20


class _Layout(NamedTuple):
    lengths: Sequence[int]
    per_base: bool
    width: int

    @property
    def rows(self) -> int:
        return sum(self.lengths) if self.per_base else len(self.lengths)

    @property
    def version(self) -> int:
        return PER_BASE_VERSION if self.per_base else POOLED_VERSION


def check_destination(file: Path, inputs: Iterable[Path] = ()) -> None:
    if file.suffix.lower() not in _WRITERS or file.is_dir():
        raise UserError(f"cannot write embeddings to {file}; name a file that ends in .npz or .parquet")
    check_output(file, list(_WRITERS), inputs)


def write_embeddings(file: Path, rows: Iterator[Rows], lengths: Sequence[int], per_base: bool) -> int:
    """Writes the rows of sequences of `lengths`, of which there is at least one. Returns their width."""
    check_destination(file)
    first = next(rows)
    layout = _Layout(lengths, per_base, first.values.shape[1])
    with new_file(file) as partial:
        needed, free = 4 * layout.rows * layout.width, shutil.disk_usage(partial).free
        if needed > free:
            cause = f"the embeddings take {needed / 1e9:,.1f} GB, and the disk has {free / 1e9:,.1f} GB free"
            raise OSError(errno.ENOSPC, f"{cause}; pool them, or choose fewer regions", str(file))
        _WRITERS[file.suffix.lower()](partial, _blocks(itertools.chain([first], rows)), layout)
    return layout.width


def _blocks(rows: Iterable[Rows]) -> Iterator[list[Rows]]:
    block, values = [], 0
    for part in rows:
        block.append(part)
        values += max(part.values.size, 256)
        if values >= _VALUES_AT_ONCE:
            yield block
            block, values = [], 0
    if block:
        yield block


def _values(block: list[Rows]) -> np.ndarray:
    return np.concatenate([part.values for part in block], dtype=np.float32)


def _write_npz(file: Path, blocks: Iterator[list[Rows]], layout: _Layout) -> None:
    # The ids' header holds the longest one's length, which is known only at the end, so they wait on disk.
    with tempfile.TemporaryFile("w+", dir=file.parent) as waiting, zipfile.ZipFile(file, "w") as archive:
        longest = 1
        with _open_array(archive, "embeddings", np.float32, (layout.rows, layout.width)) as member:
            for block in blocks:
                member.write(_values(block).data)
                ids = [part.id for part in block if part.start == 0]
                print(json.dumps(ids), file=waiting)
                longest = max([longest, *map(len, ids)])
        waiting.seek(0)
        id_type = np.dtype((np.str_, longest))
        with _open_array(archive, "ids", id_type, (len(layout.lengths),)) as member:
            member.writelines(np.array(json.loads(line), id_type).tobytes() for line in waiting)
        if layout.per_base:
            with _open_array(archive, "offsets", np.int64, (len(layout.lengths) + 1,)) as member:
                member.write(np.pad(np.cumsum(layout.lengths, dtype=np.int64), (1, 0)).data)
        archive.comment = f"jaxdna embeddings, version {layout.version}".encode()


def _open_array(
    archive: zipfile.ZipFile, name: str, dtype: type | np.dtype, shape: tuple[int, ...]
) -> IO[bytes]:
    member = archive.open(f"{name}.npy", "w", force_zip64=True)
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(member, header)
    return member


def _write_parquet(file: Path, blocks: Iterator[list[Rows]], layout: _Layout) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {"id": pa.string(), "position": pa.int64(), "embedding": pa.list_(pa.float32(), layout.width)}
    if not layout.per_base:
        del types["position"]
    schema = pa.schema(types, metadata={"jaxdna_embeddings_version": str(layout.version)})
    with pq.ParquetWriter(file, schema, use_dictionary=["id"]) as writer:
        for block in blocks:
            counts = [len(part.values) for part in block]
            columns = {
                "id": pa.array([part.id for part in block]).take(np.repeat(np.arange(len(block)), counts)),
                "embedding": pa.FixedSizeListArray.from_arrays(_values(block).ravel(), layout.width),
            }
            if layout.per_base:
                columns["position"] = np.concatenate(
                    [part.start + np.arange(len(part.values)) for part in block]
                )
            writer.write(pa.table(columns, schema=schema))


_WRITERS = {".npz": _write_npz, ".parquet": _write_parquet}
