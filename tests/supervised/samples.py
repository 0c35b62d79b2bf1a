"""Labelled sequences that any model learns in a few steps."""

import csv

import numpy as np

QUICK = {"steps": 60, "evaluations": 3, "learning_rate": 0.03, "batch": 16, "mask_rate": 0.05}
QUICK_OPTIONS = [f"--set={key}={value}" for key, value in QUICK.items()]


def gc_examples(count, seed=0, length=32):
    """Sequences that are `rich` or `poor` in G and C."""
    rng = np.random.default_rng(seed)
    labels = ["poor", "rich"] * (count // 2)
    shares = {"poor": [0.42, 0.08, 0.08, 0.42], "rich": [0.08, 0.42, 0.42, 0.08]}
    return ["".join(rng.choice(list("ACGT"), length, p=shares[label])) for label in labels], labels


def write_csv(file, sequences, labels, header=("sequence", "label")):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="") as text:
        csv.writer(text, lineterminator="\n").writerows([header, *zip(sequences, labels, strict=True)])
    return file
