"""Each measure is one of the product's jobs, given its files from the data folder."""

from pathlib import Path
from typing import Any

import jaxdna
from experiments import genomes
from experiments.config import Measure
from jaxdna.data.rows import read_rows


def take(measure: Measure, model: jaxdna.Model, data: Path, seed: int) -> dict[str, Any]:
    """The run's seed goes to what trains. Masks, splits and shuffles are the same for every run."""
    options, files = dict(measure.options), measure.data
    if measure.job == "evaluate":
        sequences = genomes.held_out(files, data, options.pop("bases", 512_000))
        return jaxdna.evaluate(model, sequences, **options)
    if measure.job == "finetune":
        splits = {split: _examples(data / file) for split, file in files.items()}
        return jaxdna.finetune(model, splits, seed=seed, **options).report
    if measure.job == "probe":
        return jaxdna.probe(model, data / files, **options)
    if measure.job == "score":
        result = jaxdna.score(model, data / files["variants"], data / files["reference"], **options)
        return {key: value for key, value in result.items() if key != "table"}
    if "positives" in files:
        examples = enumerate(zip(*_examples(data / files["positives"]), strict=True))
        return jaxdna.boundaries(model, {str(i): x for i, (x, label) in examples if label == "1"}, **options)
    return jaxdna.boundaries(model, data / files["genome"], sites=data / files["sites"], **options)


def _examples(table: Path) -> tuple[list[str], list[str]]:
    rows = list(read_rows(table))
    return [row.sequence for row in rows], [row.cells["label"] for row in rows]
