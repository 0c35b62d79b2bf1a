import numpy as np

from jaxdna.data.config import DataConfig
from jaxdna.data.corpus import open_corpus


def random_dna(length, seed=0):
    return np.random.default_rng(seed).choice(np.frombuffer(b"ACGT", np.uint8), length).tobytes().decode()


def reverse_complement(sequence):
    return sequence.translate(str.maketrans("ACGT", "TGCA"))[::-1]


def fasta_text(records, width=60):
    lines = []
    for name, sequence in records:
        lines += [f">{name}", *(sequence[i : i + width] for i in range(0, len(sequence), width))]
    return "\n".join(lines) + "\n"


def write_fasta(path, **records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(fasta_text(records.items()))
    return path


def corpus_of(*sources, **settings):
    return open_corpus(DataConfig(sources=sources, **settings))


def region_texts(source, part):
    """The letters of each `training` or `held_out` region of an open source."""
    return [source.store.letters(start, stop).decode() for start, stop in getattr(source, part).regions]
