"""Which letters count as DNA. Files and Python strings go through the same rule."""

import re
import string

from jaxdna.errors import UserError

BASES = b"ACGTN"
MASK = "<mask>"

# IUPAC ambiguity codes, the X of hard masking and alignment gaps: a position with no known base.
_UNKNOWN = b"NRYSWKMBDHVX-."
_AMINO_ACIDS_ONLY = "EFIJLOPQZ*"
_WHITESPACE = string.whitespace.encode()
_INVALID = 0
_MASK_PATTERN = re.compile(MASK, re.IGNORECASE)


def _canonical_table() -> bytes:
    table = bytearray([_INVALID]) * 256
    for letters, base in ((b"A", "A"), (b"C", "C"), (b"G", "G"), (b"TU", "T"), (_UNKNOWN, "N")):
        for letter in letters + letters.lower():
            table[letter] = ord(base)
    return bytes(table)


_CANONICAL = _canonical_table()


def clean_bases(raw: bytes, place: str, offset: int = 0) -> bytes:
    """`raw` in the letters ACGTN, without white space. `place` and `offset` locate it in an error."""
    bases = raw.translate(_CANONICAL, _WHITESPACE)
    position = bases.find(_INVALID)
    if position < 0:
        return bases
    letter = raw.translate(None, _WHITESPACE)[position : position + 4].decode(errors="replace")[0]
    found = f"{place} has {letter!r} at position {offset + position + 1:,}"
    if letter.upper() in _AMINO_ACIDS_ONLY:
        raise UserError(f"{found}, which is no base: it looks like protein or plain text. Give DNA or RNA.")
    raise UserError(f"{found}, which is no base. Use A, C, G, T, U, N or the IUPAC codes.")


def clean_sequence(text: str, place: str = "the sequence") -> str:
    """A user's string as the models read it: ACGTN and `<mask>`. Call this before any tokenizer."""
    if not isinstance(text, str):
        raise UserError(f"{place} must be a string of bases, not {type(text).__name__}.")
    parts: list[str] = []
    offset = 0
    for part in _MASK_PATTERN.split(text):
        parts.append(clean_bases(part.encode(errors="replace"), place, offset).decode())
        offset += len(parts[-1]) + 1
    if parts == [""]:
        raise UserError(f"{place} is empty. Give at least one base.")
    return MASK.join(parts)
