"""Writing a stream of embeddings to an npz or Parquet file, in constant memory."""

import itertools
import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from jaxdna.atomic import whole_file
from jaxdna.errors import UserError

VERSION = 1
_ROWS_AT_ONCE = 4096

Block = tuple[list[str], np.ndarray]


def check_destination(file: Path) -> None:
    if file.suffix.lower() not in _WRITERS or file.is_dir():
        raise UserError(f"cannot write embeddings to {file}; name a file that ends in .npz or .parquet")


def write_embeddings(file: Path, rows: Iterable[tuple[str, np.ndarray]]) -> tuple[int, int]:
    """Writes (id, embedding) rows, of which there is at least one. Returns their count and width."""
    check_destination(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(file) as partial:
        return _WRITERS[file.suffix.lower()](partial, _blocks(iter(rows)))


def _blocks(rows: Iterator[tuple[str, np.ndarray]]) -> Iterator[Block]:
    while block := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        yield [name for name, _ in block], np.stack([row for _, row in block], dtype=np.float32)


def _write_npz(file: Path, blocks: Iterator[Block]) -> tuple[int, int]:
    # An array's header holds its shape, which is known only at the end, so the rows wait on disk.
    with (
        tempfile.TemporaryFile("w+", dir=file.parent) as waiting_ids,
        tempfile.TemporaryFile(dir=file.parent) as waiting_rows,
        zipfile.ZipFile(file, "w") as archive,
    ):
        count, width, longest_id = 0, 0, 1
        for ids, rows in blocks:
            print(json.dumps(ids), file=waiting_ids)
            waiting_rows.write(rows.tobytes())
            count, width, longest_id = count + len(ids), rows.shape[1], max(longest_id, *map(len, ids))
        waiting_ids.seek(0)
        waiting_rows.seek(0)
        id_type = np.dtype((np.str_, longest_id))
        with _open_array(archive, "ids", id_type, (count,)) as member:
            member.writelines(np.array(json.loads(line), id_type).tobytes() for line in waiting_ids)
        with _open_array(archive, "embeddings", np.dtype(np.float32), (count, width)) as member:
            shutil.copyfileobj(waiting_rows, member)
        archive.comment = f"jaxdna embeddings, version {VERSION}".encode()
    return count, width


def _open_array(archive: zipfile.ZipFile, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> IO[bytes]:
    member = archive.open(f"{name}.npy", "w", force_zip64=True)
    np.lib.format.write_array_header_1_0(member, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return member


def _write_parquet(file: Path, blocks: Iterator[Block]) -> tuple[int, int]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    first = next(blocks)
    count, width = 0, first[1].shape[1]
    columns = {"id": pa.string(), "embedding": pa.list_(pa.float32(), width)}
    schema = pa.schema(columns, metadata={"jaxdna_embeddings_version": str(VERSION)})
    with pq.ParquetWriter(file, schema, use_dictionary=False) as writer:
        for ids, rows in itertools.chain([first], blocks):
            writer.write(
                pa.table([ids, pa.FixedSizeListArray.from_arrays(rows.ravel(), width)], schema=schema)
            )
            count += len(ids)
    return count, width


_WRITERS: dict[str, Callable[[Path, Iterator[Block]], tuple[int, int]]] = {
    ".npz": _write_npz,
    ".parquet": _write_parquet,
}
