"""The same sequences, labels, regions and genes, in each form that users have them in.

A form returns the files to write, by name. The first name, or its folder, is what a command is given.
"""

import gzip
import io
import re
import struct

import pyarrow as pa
import pyarrow.parquet as pq
from Bio import SeqIO, bgzf
from Bio.Seq import Seq
from Bio.SeqFeature import SeqFeature, SimpleLocation
from Bio.SeqRecord import SeqRecord

from tests.data.helpers import fasta_text


def _bgzf(text):
    class Unclosed(io.BytesIO):
        def close(self):
            pass

    with bgzf.BgzfWriter(fileobj=(buffer := Unclosed())) as file:
        file.write(text.encode())
    return buffer.getvalue()


def _parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def _genbank(records, genes=()):
    entries = [
        SeqRecord(Seq(bases), name, name, annotations={"molecule_type": "DNA"}) for name, bases in records
    ]
    for contig, start, stop, strand in genes:
        entry = next(entry for entry in entries if entry.id == contig)
        entry.features.append(SeqFeature(SimpleLocation(start, stop, int(f"{strand}1")), type="CDS"))
    SeqIO.write(entries, text := io.StringIO(), "genbank")
    return text.getvalue()


def _two_bit(records):
    index, body = b"", b""
    first = 16 + sum(5 + len(name) for name, _ in records)
    for name, bases in records:
        index += struct.pack(f"<B{len(name)}sI", len(name), name.encode(), first + len(body))
        gaps = list(re.finditer("N+", bases))
        counts = [len(bases), len(gaps), *(gap.start() for gap in gaps), *(len(gap[0]) for gap in gaps), 0, 0]
        digits = (bases + "T" * (-len(bases) % 4)).translate(str.maketrans("TCAGN", "01230"))
        body += struct.pack(f"<{len(counts)}I", *counts) + int(digits, 4).to_bytes(len(digits) // 4)
    return struct.pack("<4I", 0x1A412743, 0, len(records), 0) + index + body


def _respelled(records, change):
    return fasta_text((name, change(bases)) for name, bases in records)


def _table(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(map(str, row)) + end for row in rows)


def _windows(text):
    return "\ufeff" + text.replace("\n", "\r\n").rstrip()


def _spreadsheet(header, rows):
    """With a title, semicolons, an empty column and empty rows."""
    lines = [("Exported from the lab's sheet",), (), header, *rows, ()]
    return _windows(_table(((*line, *[""] * (len(header) + 1 - len(line))) for line in lines), ";"))


def _shards(records):
    return [(f"{number:03}", [record]) for number, record in enumerate(records)]


SEQUENCES = {
    "clean": lambda r: {"in.fa": fasta_text(r)},
    "gzip": lambda r: {"in.fa.gz": gzip.compress(fasta_text(r).encode())},
    "bgzf": lambda r: {"in.fa.gz": _bgzf(fasta_text(r))},
    "windows": lambda r: {"in.fa": _windows(fasta_text(r))},
    "blank lines and narrow": lambda r: {"in.fa": "\n" + fasta_text(r, width=7).replace("\n", "\n\n")},
    "lower case": lambda r: {"in.fa": _respelled(r, str.lower)},
    "iupac and rna": lambda r: {"in.fa": _respelled(r, lambda x: x.replace("NN", "Ry").replace("T", "U"))},
    "fastq": lambda r: {
        "in.fq": "".join(f"@{name} x\n{bases}\n+\n{'@' * len(bases)}\n" for name, bases in r)
    },
    "genbank": lambda r: {"in.gb": _genbank(r)},
    "gff3 with fasta": lambda r: {"in.gff": "##gff-version 3\n##FASTA\n" + fasta_text(r)},
    "2bit": lambda r: {"in.2bit": _two_bit(r)},
    "parquet shards": lambda r: {
        f"in/{name}.parquet": _parquet(id=[one[0][0]], sequence=[one[0][1]]) for name, one in _shards(r)
    },
    "folder": lambda r: (
        {f"in/{name}.fna": fasta_text(one) for name, one in _shards(r)} | {"in/README.txt": "x"}
    ),
    "glob": lambda r: {"in-*.fa": None} | {f"in-{name}.fa": fasta_text(one) for name, one in _shards(r)},
    "tsv": lambda r: {"in.tsv": _table([("name", "seq"), *r], "\t")},
    "spreadsheet": lambda r: {"in.csv": _spreadsheet(("Sequence ID", "DNA Sequence"), r)},
}

BAD_SEQUENCES = {
    "protein": ({"in.fa": ">chr17\nMKVLEEFQLPIRSTW\n"}, "protein"),
    "empty": ({"in.fa": ""}, "empty"),
    "cut off": ({"in.fa.gz": gzip.compress(b">chr17\n" + b"ACGTN" * 50)[:-9]}, "cut off"),
    "workbook": ({"in.xlsx": b"PK\x03\x04" + bytes(60)}, "CSV"),
}


def _splits(splits, suffix, write):
    return {f"in/{split}{suffix}": write(rows) for split, rows in splits.items()}


def _csv(rows):
    return _table([("sequence", "label"), *rows])


DATASETS = {
    "clean": lambda s: _splits(s, ".csv", _csv),
    "gzip": lambda s: _splits(s, ".csv.gz", lambda rows: gzip.compress(_csv(rows).encode())),
    "tsv of rna": lambda s: _splits(
        s,
        ".tsv",
        lambda rows: _table([("Class", "seq"), *((y, x.lower().replace("t", "u")) for x, y in rows)], "\t"),
    ),
    "spreadsheet": lambda s: _splits(s, ".csv", lambda rows: _spreadsheet(("DNA Sequence", "Label"), rows)),
    "parquet": lambda s: _splits(
        s,
        "-00000-of-00001.parquet",
        lambda rows: _parquet(sequence=[x for x, _ in rows], label=[y for _, y in rows]),
    ),
    "labelled fasta": lambda s: _splits(
        s, ".fna", lambda rows: _windows(fasta_text((f"r{i}|{y}", x) for i, (x, y) in enumerate(rows)))
    ),
    "folder of classes": lambda s: {
        f"in/{split}/{y}/{i:03}.txt": x for split, rows in s.items() for i, (x, y) in enumerate(rows)
    },
}


def _bed(spans):
    return _table(((contig, start, stop, ".", 0, strand) for contig, start, stop, strand in spans), "\t")


REGIONS = {
    "clean": lambda g: {"in.bed": _bed(g)},
    "gzip": lambda g: {"in.bed.gz": gzip.compress(_bed(g).encode())},
    "windows": lambda g: {"in.bed": _windows("track name=x\n# note\n\n" + _bed(g))},
    "other names": lambda g: {"in.bed": _bed(g).replace("chr17", "17")},
    "spaces and a header": lambda g: {
        "in.bed": "chrom start end name score strand\n" + _bed(g).replace("\t", " ")
    },
}


def _gff(genes, attributes="ID=g{}"):
    rows = (
        (c, ".", "CDS", start + 1, stop, ".", s, 0, attributes.format(start)) for c, start, stop, s in genes
    )
    return "##gff-version 3\n" + _table(rows, "\t")


ANNOTATIONS = {
    "clean": lambda g, r: {"in.gff3": _gff(g)},
    "gzip": lambda g, r: {"in.gff3.gz": gzip.compress(_gff(g).encode())},
    "windows": lambda g, r: {"in.gff": _windows(_gff(g).replace("\n", "\n\n"))},
    "other names": lambda g, r: {"in.gff3": _gff(g).replace("chr17", "17")},
    "embedded fasta": lambda g, r: {"in.gff3": _gff(g) + "##FASTA\n" + fasta_text(r)},
    "gtf": lambda g, r: {"in.gtf": _gff(g, 'gene_id "g{0}"; transcript_id "t{0}";').partition("\n")[2]},
    "genbank": lambda g, r: {"in.gb": _genbank(r, g)},
}
