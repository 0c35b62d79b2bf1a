"""One reader for each sequence format. Each imports its library only when it runs."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

from jaxdna.data.files import as_text
from jaxdna.errors import UserError

RawPieces = Iterator[tuple[str | None, bytes]]
"""A record's id and its first letters as written, or None and more letters of the same record."""

PIECE_SIZE = 1 << 20

_FASTA_HEADER = re.compile(r">[^\S\n]*(\S*).*")
_LONGEST_HEADER = 1 << 20
_TWO_BIT_MAGICS = (b"\x43\x27\x41\x1a", b"\x1a\x41\x27\x43")
_SEQUENCE_COLUMNS = ("sequence", "sequences", "seq", "dna", "dnasequence", "dnaseq", "nucleotides", "text")
_ID_COLUMNS = ("id", "sequenceid", "seqid", "recordid", "name", "accession")


def _read_fasta(text: TextIO, path: Path) -> RawPieces:
    # Biopython and htslib hold a whole record, which is 250 MB for a human chromosome.
    while block := text.read(PIECE_SIZE):
        if block.rfind(">") > block.rfind("\n"):
            rest_of_header = text.readline(_LONGEST_HEADER)
            if len(rest_of_header) == _LONGEST_HEADER:
                raise UserError(f"{path} has a header line of over 1 MB. Put the bases on their own line.")
            block += rest_of_header
        continued, *parts = _FASTA_HEADER.split(block)
        if continued:
            yield None, continued.encode()
        yield from zip(parts[::2], map(str.encode, parts[1::2]), strict=True)


def _read_fastq(text: TextIO, path: Path) -> RawPieces:
    from Bio.SeqIO.QualityIO import FastqGeneralIterator

    count = 0
    try:
        for title, letters, _ in FastqGeneralIterator(text):
            count += 1
            yield "".join(title.split()[:1]), letters.encode()
    except ValueError as error:
        raise UserError(f"{path} is cut off or damaged at FASTQ record {count + 1:,}: {error}") from None


def _read_genbank(text: TextIO, path: Path) -> RawPieces:
    from Bio import BiopythonParserWarning
    from Bio.GenBank.Scanner import GenBankScanner

    records = GenBankScanner().parse_records(text, do_features=False)
    while True:
        try:
            with warnings.catch_warnings():
                # Only a cut matters to the bases, and Biopython merely warns of it.
                warnings.simplefilter("ignore", BiopythonParserWarning)
                warnings.filterwarnings("error", "Premature end", BiopythonParserWarning)
                record = next(records, None)
        except (ValueError, AssertionError, IndexError, BiopythonParserWarning) as error:
            raise UserError(f"{path} is a cut-off or damaged GenBank file: {error}") from None
        if record is None:
            return
        if not record.seq.defined:
            raise UserError(
                f"{path}: record {record.id!r} has no bases under ORIGIN. Download it with its sequence."
            )
        yield record.id, bytes(record.seq)


def _read_two_bit(stream: BinaryIO, path: Path) -> RawPieces:
    from Bio.SeqIO.TwoBitIO import TwoBitIterator

    try:
        records = TwoBitIterator(stream)
        # Biopython has just read the last record's header, and takes a missing one for an empty record.
        if not stream.read(1):
            raise ValueError("it ends before its last record")
        for record in records:
            for start in range(0, max(len(record), 1), PIECE_SIZE):
                yield None if start else record.id, bytes(record.seq[start : start + PIECE_SIZE])
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"{path} is cut off, damaged or an unsupported kind of 2bit ({error}). "
            "Copy it again, or give it as FASTA."
        ) from None


def _find_column(names: list[str], spellings: tuple[str, ...]) -> str | None:
    by_spelling = {re.sub(r"[\W_]", "", name.lower()): name for name in names}
    return next((by_spelling[spelling] for spelling in spellings if spelling in by_spelling), None)


def _read_parquet(stream: BinaryIO, path: Path, column: str | None) -> RawPieces:
    import pyarrow
    import pyarrow.parquet

    try:
        shard = pyarrow.parquet.ParquetFile(stream, buffer_size=PIECE_SIZE, pre_buffer=False)
        names = shard.schema_arrow.names
        column = column or _find_column(names, _SEQUENCE_COLUMNS)
        if column not in names:
            raise UserError(
                f"{path} has no column {column or 'sequence'!r}, only {', '.join(map(repr, names))}. "
                "Rename the one with the bases, or name it with the source's `column` or `prepare --column`."
            )
        id_column = _find_column([name for name in names if name != column], _ID_COLUMNS)
        row = 0
        columns = [column, id_column] if id_column else [column]
        size = sum(shard.metadata.row_group(group).total_byte_size for group in range(shard.num_row_groups))
        batch_size = min(1024, 1 + PIECE_SIZE * shard.metadata.num_rows // (size + 1))
        for batch in shard.iter_batches(batch_size=batch_size, columns=columns, use_threads=False):
            ids = batch[id_column].to_pylist() if id_column else [None] * len(batch)
            for name, letters in zip(ids, batch[column].to_pylist(), strict=True):
                row += 1
                if not isinstance(letters, str | bytes):
                    found = "no value" if letters is None else f"a value of type {type(letters).__name__}"
                    raise UserError(f"{path}: row {row:,} has {found} in {column!r}. It must hold bases.")
                name = "" if name is None else " ".join(str(name).split())
                yield name, letters.encode() if isinstance(letters, str) else letters
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} is a cut-off or damaged Parquet file. Copy it again. ({error})") from None


def read_raw(stream: BinaryIO, path: Path, column: str | None) -> RawPieces:
    """Reads a file in whichever format its first bytes show. `column` is for Parquet."""
    magic = stream.read(4)
    stream.seek(0)
    if magic in _TWO_BIT_MAGICS:
        yield from _read_two_bit(stream, path)
    elif magic == b"PAR1":
        yield from _read_parquet(stream, path, column)
    else:
        text = as_text(stream)
        try:
            yield from _read_text(text, path)
        finally:
            text.detach()  # The caller still owns `stream`.


def _read_text(text: TextIO, path: Path) -> RawPieces:
    head = text.read(1 << 16)
    content = head.lstrip()
    text.seek(0)
    text.read(len(head) - len(content))
    if content.startswith(">"):
        return _read_fasta(text, path)
    if content.startswith("@"):
        return _read_fastq(text, path)
    if re.search(r"^LOCUS {2}", content, re.MULTILINE):
        return _read_genbank(text, path)
    if not content:
        raise UserError(f"{path} is empty. Give a file with at least one sequence.")
    raise UserError(
        f"{path} is not FASTA, FASTQ, GenBank, 2bit or Parquet: it starts with {content[:24]!r}. "
        "FASTA starts with a line such as '>name', and is UTF-8 text, plain or compressed with gzip."
    )
