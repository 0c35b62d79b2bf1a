"""Reading VCF and BCF, and writing the same records with more INFO.

Text is split here, because htslib refuses a file with no header, cannot name a bad line, and respells the
records that it writes.
"""

import contextlib
import re
from collections.abc import Container, Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from jaxdna.data.files import as_text, has_suffix, open_bytes
from jaxdna.errors import UserError

VCF_SUFFIXES = (".vcf", ".vcf.gz", ".vcf.bgz")

_COLUMNS = ("#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO")
_INFO = _COLUMNS.index("INFO")
_BCF_MAGIC = "BCF\x02"
_FIRST_LINE = re.compile(
    r"""\s*( "?\#\#fileformat=VCF
          | \#CHROM\sPOS\sID\sREF\sALT(\sQUAL|\n)  # With other columns, it is a table.
          | [^\s>@]+ [\t ]+ [0-9]+ [\t ]+ \S+ [\t ]+ [ACGTN]+ [\t ]+ \S  # A record with no header.
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_QUOTED_CELL = re.compile(r'(?<![^\t])"([^\t]*)"(?=[\t\n]|$)')
_POSITION = re.compile(r"[0-9]{1,15}")
_CONTIG_LINE = re.compile(r"##contig=<ID=([^,>]+).*?,length=([0-9]{1,15})")


class Variant(NamedTuple):
    """One record. Its alleles are as written."""

    chrom: str
    pos: int
    """Counted from 1."""
    id: str
    ref: str
    alts: tuple[str, ...]
    place: str
    """Such as `line 12`, for a message."""
    rest: tuple[str, ...] = ()
    """QUAL, FILTER, INFO and all that follows, as far as the record has them."""

    def info(self, key: str) -> str | None:
        entries = self.rest[2].split(";") if len(self.rest) > 2 else []
        return next((entry[len(key) + 1 :] for entry in entries if entry.startswith(f"{key}=")), None)


def is_vcf(path: Path) -> bool:
    if has_suffix(path, (".vcf", ".bcf")):
        return True
    with open_bytes(path) as stream, as_text(stream) as text:
        head = text.read(1024)
    return head.startswith(_BCF_MAGIC) or bool(_FIRST_LINE.match(head))


def read_header(path: Path) -> list[str]:
    """The lines above the first record, of which there may be none."""
    header = []
    with contextlib.closing(_lines(path)) as lines:
        for _, line in lines:
            if line.startswith("#"):
                header.append(line.rstrip())
            elif line.strip():
                break
    return header


def declared_lengths(header: Iterable[str]) -> dict[str, int]:
    return {found[1]: int(found[2]) for line in header if (found := _CONTIG_LINE.match(line))}


def read_vcf(path: Path) -> Iterator[Variant]:
    """The records of a plain, gzip or BGZF VCF or of a BCF, in the file's order."""
    tabs_before = 0
    for place, line in _lines(path):
        if line.startswith("#") or not line.strip():
            continue
        tabs = line.count("\t")
        if tabs < tabs_before and not line.endswith("\n"):
            raise UserError(f"{path} is cut off in the middle of {place}. Copy it again.")
        tabs_before = tabs
        fields = line.rstrip().split("\t", _INFO + 1) if tabs else line.split()
        chrom, pos, name, ref, alt = (field.strip() for field in [*fields, "", "", "", ""][:5])
        if not (chrom and _POSITION.fullmatch(pos) and ref and alt):
            raise UserError(
                f"{path}, {place}: {line.strip()[:60]!r} is not a VCF record. One starts with CHROM, POS "
                "(in plain digits), ID, REF and ALT, separated by tabs, in UTF-8 text."
            )
        yield Variant(chrom, int(pos), name, ref, tuple(alt.split(",")), place, tuple(fields[5:]))


def _unquoted(line: str) -> str:
    """A spreadsheet puts quotes around each cell that holds a comma or a quote."""
    return _QUOTED_CELL.sub(lambda cell: cell[1].replace('""', '"'), line) if '"' in line else line


def _lines(path: Path) -> Generator[tuple[str, str], None, None]:
    with open_bytes(path) as stream, as_text(stream) as text:
        # Bytes that are not UTF-8 must reach the output as they came.
        text.reconfigure(errors="surrogateescape")
        if text.read(len(_BCF_MAGIC)) == _BCF_MAGIC:
            yield from _bcf_lines(path)
        else:
            text.seek(0)
            yield from ((f"line {number:,}", _unquoted(line)) for number, line in enumerate(text, 1))


def _bcf_lines(path: Path) -> Iterator[tuple[str, str]]:
    import pysam

    # htslib would complain that there is no index.
    verbosity = pysam.set_verbosity(0)
    try:
        with pysam.VariantFile(str(path.absolute())) as records:
            yield from (("the header", line) for line in str(records.header).splitlines())
            yield from ((f"record {number:,}", str(record)) for number, record in enumerate(records, 1))
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is a cut-off or damaged BCF file. Copy it again. ({error})") from None
    finally:
        pysam.set_verbosity(verbosity)


def write_vcf(
    path: Path,
    header: list[str],
    definitions: Mapping[str, str],
    records: Iterable[tuple[Variant, Mapping[str, str]]],
    compress: bool,
) -> None:
    """Writes each record with its new INFO entries, which replace any that have the keys of `definitions`."""
    from Bio import bgzf

    with bgzf.BgzfWriter(str(path), "wb") if compress else path.open("wb") as file:
        file.write(_encoded(_header_with(header, definitions)))
        for variant, entries in records:
            file.write(_encoded([_line_with(variant, entries, definitions)]))


def _encoded(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


def _header_with(header: list[str], definitions: Mapping[str, str]) -> list[str]:
    ours = tuple(f"##INFO=<ID={key}," for key in definitions)
    meta = [line for line in header if line.startswith("##") and not line.startswith(ours)]
    if not (meta and meta[0].startswith("##fileformat")):
        meta.insert(0, "##fileformat=VCFv4.2")
    meta += [f"{start}{rest}>" for start, rest in zip(ours, definitions.values(), strict=True)]
    columns = next((line for line in header if line.startswith("#CHROM")), "")
    samples = columns.split("\t" if "\t" in columns else None)[len(_COLUMNS) :]
    return [*meta, "\t".join([*_COLUMNS, *samples])]


def _line_with(variant: Variant, entries: Mapping[str, str], replaced: Container[str]) -> str:
    quality, filters, info, *samples = *variant.rest, *"." * (3 - len(variant.rest))
    kept = [
        entry for entry in info.split(";") if entry not in ("", ".") and entry.split("=")[0] not in replaced
    ]
    info = ";".join([*kept, *(f"{key}={value}" for key, value in entries.items())]) or "."
    site = [variant.chrom, str(variant.pos), variant.id or ".", variant.ref, ",".join(variant.alts)]
    return "\t".join([*site, quality, filters, info, *samples])
