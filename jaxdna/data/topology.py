"""Which records of a sequence file say that they are circular."""

import re
from pathlib import Path

from jaxdna.data.files import as_text, open_bytes

# As Unicycler and NCBI's submission tools write it.
_CIRCULAR_HEADER = re.compile(r">\s*(\S+)\s.*\b(circular=(true|yes|y)|topology=circular)\b", re.IGNORECASE)


def circular_records(path: Path) -> set[str]:
    """The ids of a FASTA or GenBank file's circular records. Other formats do not say."""
    names, locus = set(), None
    with open_bytes(path) as stream, as_text(stream) as text:
        for line in text:
            if header := _CIRCULAR_HEADER.match(line):
                names.add(header[1])
            elif line.startswith(("LOCUS ", "ACCESSION ", "VERSION ")):
                keyword, *words = line.split()
                # The last of these lines to have a name gives the record its id.
                if keyword == "LOCUS":
                    locus = words[0] if "circular" in words[1:] else None
                elif locus and words:
                    locus = words[0]
            elif locus and line.startswith("//"):
                names.add(locus)
    return names
