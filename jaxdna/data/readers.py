"""One reader for each sequence format. Each imports its library only when it runs."""

import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from jaxdna.data.files import BARE_SUFFIXES, as_text, has_suffix
from jaxdna.data.tables import (
    ID_COLUMNS,
    PARQUET_MAGIC,
    SEQUENCE_COLUMNS,
    Table,
    describe,
    find_column,
    parquet_table,
    text_table,
    utf8,
)
from jaxdna.errors import UserError

RawPieces = Iterator[tuple[str | None, bytes]]
"""A record's id and its first letters as written, or None and more letters of the same record."""

PIECE_SIZE = 1 << 20

_FASTA_HEADER = re.compile(r">[^\S\n]*(\S*).*")
_LONGEST_HEADER = 1 << 20
_CURE = (
    "FASTA starts with a line such as '>name'. In a table, name the column with the bases 'sequence', "
    "or give its name with --column."
)
_TWO_BIT_MAGICS = (b"\x43\x27\x41\x1a", b"\x1a\x41\x27\x43")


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


def _read_gff(text: TextIO, path: Path) -> RawPieces:
    """Prokka and Bakta put the genome after its annotation."""
    if not any(line.startswith("##FASTA") for line in iter(text.readline, "")):
        raise UserError(
            f"{path} is annotation, with no ##FASTA section of bases. Give the genome's FASTA file."
        )
    return itertools.dropwhile(lambda piece: piece[0] is None, _read_fasta(text, path))


def _read_fastq(text: TextIO, path: Path) -> RawPieces:
    from Bio.SeqIO.QualityIO import FastqGeneralIterator

    count = 0
    try:
        for title, letters, _ in FastqGeneralIterator(text):
            count += 1
            yield "".join(title.split()[:1]), letters.encode()
    except ValueError as error:
        raise UserError(f"{path} is cut off or damaged at FASTQ record {count + 1:,}: {error}") from None


def genbank_records(text: TextIO, path: Path, features: bool) -> Iterator[Any]:
    """Biopython's `SeqRecord`s."""
    from Bio import BiopythonParserWarning
    from Bio.GenBank.Scanner import GenBankScanner

    records = GenBankScanner().parse_records(text, do_features=features)
    while True:
        try:
            with warnings.catch_warnings():
                # Biopython merely warns of a cut, and of a feature's location that it drops.
                warnings.simplefilter("ignore", BiopythonParserWarning)
                warnings.filterwarnings("error", "Premature end|.*location to None", BiopythonParserWarning)
                record = next(records, None)
        except (ValueError, AssertionError, IndexError, BiopythonParserWarning) as error:
            raise UserError(f"{path} is a cut-off or damaged GenBank file: {error}") from None
        if record is None:
            return
        yield record


def _read_genbank(text: TextIO, path: Path) -> RawPieces:
    for record in genbank_records(text, path, features=False):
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


def _read_table(table: Table, path: Path) -> RawPieces:
    id_column = find_column([name for name in table.columns if name != table.key], ID_COLUMNS)
    bases_at, id_at = table.columns.index(table.key), table.columns.index(id_column or table.key)
    for number, cells in table.rows:
        name = utf8(cells[id_at], f"{path}: row {number:,}") if id_column else ""
        yield " ".join(name.split()), cells[bases_at].encode()


def read_raw(stream: BinaryIO, path: Path, column: str | None) -> RawPieces:
    """Reads a file in whichever format its first bytes show. `column` is for tables."""
    spellings = [column] if column else SEQUENCE_COLUMNS
    magic = stream.read(4)
    stream.seek(0)
    if magic in _TWO_BIT_MAGICS:
        yield from _read_two_bit(stream, path)
    elif magic == PARQUET_MAGIC:
        yield from _read_table(parquet_table(stream, path, spellings, ID_COLUMNS), path)
    else:
        text = as_text(stream)
        try:
            yield from _read_text(text, path, spellings)
        finally:
            text.detach()  # The caller still owns `stream`.


def _read_text(text: TextIO, path: Path, spellings: Sequence[str]) -> RawPieces:
    head = text.read(1 << 16)
    content = head.lstrip()
    text.seek(0)
    text.read(len(head) - len(content))
    if content.startswith(">"):
        return _read_fasta(text, path)
    if content.startswith("@"):
        return _read_fastq(text, path)
    if content.startswith("##gff-version"):
        return _read_gff(text, path)
    if re.search(r"^LOCUS {2}", content, re.MULTILINE):
        return _read_genbank(text, path)
    if not content:
        raise UserError(f"{path} is empty. Give a file with at least one sequence.")
    if has_suffix(path, BARE_SUFFIXES) and content.rstrip().isalpha():
        # Genomic Benchmarks keeps each sequence in a file of its own, in a folder named for its class.
        letters = text.read().strip()
        if "\n" not in letters:
            return iter([(f"{path.absolute().parent.name}/{path.name.partition('.')[0]}", letters.encode())])
    if table := text_table(text, path, spellings):
        return _read_table(table, path)
    raise UserError(
        f"{path} is not FASTA, FASTQ, GenBank, 2bit or a table with a column {spellings[0]!r}: "
        + describe(text, _CURE)
    )
