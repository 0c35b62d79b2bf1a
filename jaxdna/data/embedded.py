"""The genome that ships with the package. Its credit is in the file beside it."""

from pathlib import Path

EMBEDDED_GENOME = Path(__file__).with_name("ecoli_k12.fasta.gz")
