"""From a config and annotated genomes to a gene finder's model folder."""

import json
import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import yaml

from jaxdna import presets, shipped
from jaxdna.atomic import check_vacant, whole_file
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.errors import UserError
from jaxdna.model import Model, create, load
from jaxdna.models.head import Head
from jaxdna.progress import ProgressBar, no_progress_bar
from jaxdna.tasks.annotate import circular_contigs, find_genes
from jaxdna.tasks.genes.network import GENE_HEAD, START, STOP
from jaxdna.tasks.genes.scoring import score_genes
from jaxdna_train.genes.config import AnnotatedGenome, AnnotatorConfig
from jaxdna_train.genes.examples import label_genome
from jaxdna_train.genes.loop import train_stage
from jaxdna_train.genes.objective import BASES_PER_GENE
from jaxdna_train.overrides import with_overrides

CONFIG_FILE, METRICS_FILE = "training.yaml", "metrics.jsonl"

_log = logging.getLogger(__name__)


def train_annotator(
    config: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] = ".",
    steps: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: ProgressBar = no_progress_bar,
) -> dict[str, Any]:
    """Trains a gene finder into the folder `out`. Run again, it skips the stages that have finished.

    `config` is a YAML file or the name of a shipped gene finder, and `overrides` sets its dotted keys.
    If they set `genomes` or `init`, only the last stage runs. Relative paths of genomes start from `data`.
    """
    folder, root = Path(out).expanduser(), Path(data).expanduser()
    settings = read_config(config, overrides or {}, steps)
    if not any(folder.glob(f"stage-*/{CONFIG_FILE}")):
        check_vacant(folder)
    genomes = [label_genome(source, root, settings.model.context) for source in settings.genomes]
    origin, result = settings.init, {}
    for number, stage in enumerate(settings.stages, 1):
        own = folder / f"stage-{number}"
        recipe = settings.model_copy(update={"stages": settings.stages[:number]})
        if not _has_finished(own, recipe):
            model, began, rows = _first_model(settings, origin), time.monotonic(), ""
            taught = [genome for genome in genomes if genome.source.sequence not in stage.held_out]
            with progress(f"Stage {number}", stage.optimizer.steps, 0) as advance:
                seed = settings.seed + number
                for trained, row in train_stage(model, taught, stage, seed, settings.save_every, advance):
                    rows += json.dumps(row | {"seconds": round(time.monotonic() - began, 1)}) + "\n"
                    _save(trained, recipe, rows, own)
                    _log.info(", ".join(f"{key} {value:.5g}" for key, value in row.items()))
            held_out = [genome for genome in settings.genomes if genome.sequence in stage.held_out]
            scores = {genome.sequence: _f1(load(own), genome, root) for genome in held_out}
            result[own.name] = row | ({"held_out": scores} if scores else {})
        origin = str(own)
    return result | {"out": str(folder)}


def read_config(
    source: str | os.PathLike[str], overrides: Mapping[str, Any], steps: int | None = None
) -> AnnotatorConfig:
    """`steps` holds for each stage."""
    where = os.fspath(source)
    recipes = {file.parent.name: file for file in Path(shipped.__file__).parent.glob(f"*/{CONFIG_FILE}")}
    values = presets.read(recipes.get(where, source))
    stages = values.get("stages") or [{}]
    if isinstance(stages, list):
        values["stages"] = stages[-1:] if {"genomes", "init"} & overrides.keys() else stages
        if steps is not None:
            overrides = {f"stages.{i}.optimizer.steps": steps for i in range(len(values["stages"]))} | dict(
                overrides
            )
    values = with_overrides(values, overrides)
    init = values.get("init")
    values["model"] = load(str(init)).config if init else presets.model_config(values.get("model"), where)
    return presets.validate(AnnotatorConfig, values, where)


def _save(model: Model, recipe: AnnotatorConfig, rows: str, folder: Path) -> None:
    """Into a stage's folder and the run's. The metrics come last, since they tell how far it has come."""
    for target in (folder.parent, folder):
        model.save(target, dtype="float16")
    for name, text in ((CONFIG_FILE, yaml.safe_dump(recipe.model_dump(mode="json"))), (METRICS_FILE, rows)):
        with whole_file(folder / name) as partial:
            partial.write_text(text, encoding="utf-8")


def _has_finished(folder: Path, recipe: AnnotatorConfig) -> bool:
    if not (folder / METRICS_FILE).exists():
        return False
    saved = presets.read(folder / CONFIG_FILE)
    if saved != recipe.model_dump(mode="json"):
        raise UserError(
            f"{folder} was trained with other settings, which its {CONFIG_FILE} lists; choose another --out"
        )
    last_row = json.loads((folder / METRICS_FILE).read_bytes().splitlines()[-1])
    return last_row["step"] == recipe.stages[-1].optimizer.steps


def _first_model(config: AnnotatorConfig, origin: str | None) -> Model:
    model = load(origin) if origin else create(config.model, config.seed)
    if model.tokenizer != BASE_TOKENIZER:
        raise UserError("a gene finder needs LDARNet's or TrinityDNA's tokens; choose one of those")
    head = model.head
    if head is None or head.config != GENE_HEAD:
        head = Head.random(GENE_HEAD, model.variables, config.seed)
        head.params["bias"].reshape(2, -1)[:, [START, STOP]] = -np.log(BASES_PER_GENE)
    head = Head(GENE_HEAD, jax.device_get(head.params))
    return Model(model.module.clone(execution=config.execution), jax.device_get(model.variables), head)


def _f1(model: Model, source: AnnotatedGenome, root: Path) -> dict[str, float]:
    assert model.head is not None
    genome, known = source.open(root)
    circular = circular_contigs(genome, None)
    genes = find_genes(model.module, model.variables, model.head, genome, circular, source.table)
    lengths = {contig.name: contig.length for contig in genome.contigs}
    return {match: x["f1"] for match, x in score_genes((x.span for x in genes), known.genes, lengths).items()}
