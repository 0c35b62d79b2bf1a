"""The baseline that a model has to beat: a linear model on the TF-IDF of 5-mers and 6-mers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from jaxdna.data.datasets import Dataset
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.tasks.linear import Fit, fit_linear

SIZES = (5, 6)

_CANDIDATES = (0.1, 1.0, 10.0)
_BASES_AT_ONCE = 1 << 21


def kmer_baseline(dataset: Dataset, metric: str) -> Fit:
    counts = {name: kmer_counts(list(split.sequences)) for name, split in dataset.splits.items()}
    weighting = TfidfTransformer().fit(counts["train"])
    features = {name: weighting.transform(matrix, copy=False) for name, matrix in counts.items()}
    return fit_linear(dataset, features, _CANDIDATES, metric)


def kmer_counts(sequences: Sequence[str]) -> Any:
    """A sparse row for each sequence. K-mers that hold an N are left out.

    scikit-learn's own counter makes a Python string of every k-mer, which takes minutes on a whole suite.
    """
    rows = max(1, _BASES_AT_ONCE // max(map(len, sequences)))
    blocks = [_count(sequences[first : first + rows]) for first in range(0, len(sequences), rows)]
    return sparse.vstack(blocks, format="csr")


def _count(sequences: Sequence[str]) -> Any:
    ids = BASE_TOKENIZER.encode("N".join([*sequences, "N" * max(SIZES)]))
    owners = np.repeat(np.arange(len(sequences)), [len(sequence) + 1 for sequence in sequences])
    blocks = []
    for size in SIZES:
        codes, known = np.zeros(len(owners), np.int32), np.ones(len(owners), bool)
        for offset in range(size):
            bases = ids[offset : offset + len(owners)]
            codes, known = 4 * codes + bases, known & (bases < 4)
        entries = np.ones(known.sum(), np.float32), (owners[known], codes[known])
        blocks.append(sparse.csr_matrix(entries, shape=(len(sequences), 4**size)))
    return sparse.hstack(blocks, format="csr")
