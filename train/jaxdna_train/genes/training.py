"""From a config and annotated genomes to a gene finder's model folder."""

import json
import logging
import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import yaml
from jaxtyping import PyTree

from jaxdna import presets, shipped
from jaxdna.atomic import check_vacant
from jaxdna.checkpoints import save_model
from jaxdna.data.genes import read_genes
from jaxdna.data.reference import open_reference
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.errors import UserError
from jaxdna.model import Model, create, load
from jaxdna.models.head import TASK_HEAD, Head
from jaxdna.parallel import make_mesh, place, place_batch
from jaxdna.progress import ProgressBar, no_progress_bar
from jaxdna.tasks.annotate import circular_contigs, find_genes
from jaxdna.tasks.genes.network import GENE_HEAD, START, STOP
from jaxdna.tasks.genes.scoring import score_genes
from jaxdna_train.genes.augmentation import replacement_codons
from jaxdna_train.genes.config import AnnotatedGenome, AnnotatorConfig
from jaxdna_train.genes.examples import LabelledGenome, batches, label_genome
from jaxdna_train.genes.objective import BASES_PER_GENE, gene_objective, mean_losses
from jaxdna_train.optimizer import learning_rates
from jaxdna_train.overrides import with_overrides
from jaxdna_train.step import make_step, new_state

CONFIG_FILE, METRICS_FILE = "training.yaml", "metrics.jsonl"
_MOST_SKIPPED = 20

_log = logging.getLogger(__name__)


def train_annotator(
    config: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] = ".",
    init: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: ProgressBar = no_progress_bar,
) -> dict[str, Any]:
    """Trains a gene finder into the folder `out`, and scores it on the config's held-out genomes.

    `config` is a YAML file or the name of a shipped gene finder, and `overrides` sets its dotted keys.
    The genomes' relative paths start from `data`. `init` is a model to go on from.
    """
    folder, root, began = Path(out).expanduser(), Path(data).expanduser(), time.monotonic()
    check_vacant(folder)
    origin = None if init is None else load(init)
    settings = _read_config(config, overrides or {}, origin)
    sources = [genome for genome in settings.genomes if not genome.held_out]
    if not sources:
        raise UserError(f"{config} has no genome to train on; list some under `genomes:`, or give --genome")
    held_out = [genome for genome in settings.genomes if genome.held_out]
    for genome in held_out:
        read_genes(root / (genome.annotation or genome.sequence), open_reference(root / genome.sequence))
    with ThreadPoolExecutor(1) as pool:
        creating = pool.submit(_first_model, settings, origin)
        genomes = [label_genome(source, root, settings.model.context) for source in sources]
        model = creating.result()

    _save(model, folder)
    (folder / CONFIG_FILE).write_text(yaml.safe_dump(settings.model_dump(mode="json")), encoding="utf-8")
    for model, row in _train(model, genomes, settings, progress):  # noqa: B020
        _save(model, folder)
        row["seconds"] = round(time.monotonic() - began, 1)
        with (folder / METRICS_FILE).open("a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)
        _log.info(", ".join(f"{key} {value:.5g}" for key, value in row.items()))
    scores = {genome.sequence: _score(load(folder), genome, root) for genome in held_out}
    return {**row, **({"held_out": scores} if scores else {}), "out": str(folder)}


def _read_config(
    source: str | os.PathLike[str], overrides: Mapping[str, Any], origin: Model | None
) -> AnnotatorConfig:
    where = os.fspath(source)
    recipes = {file.parent.name: file for file in Path(shipped.__file__).parent.glob(f"*/{CONFIG_FILE}")}
    values = with_overrides(presets.read(recipes.get(where, source)), overrides)
    values["model"] = origin.config if origin else presets.model_config(values.get("model"), where)
    return presets.validate(AnnotatorConfig, values, where)


def _first_model(config: AnnotatorConfig, origin: Model | None) -> Model:
    model = origin or create(config.model, config.seed)
    if model.tokenizer != BASE_TOKENIZER:
        raise UserError("a gene finder needs LDARNet's or TrinityDNA's tokens; choose one of those")
    head = model.head
    if head is None or head.config != GENE_HEAD:
        head = Head.random(GENE_HEAD, model.variables, config.seed)
        head.params["bias"].reshape(2, -1)[:, [START, STOP]] = -np.log(BASES_PER_GENE)
    return Model(model.module.clone(execution=config.execution), jax.device_get(model.variables), head)


def _train(
    model: Model, genomes: list[LabelledGenome], config: AnnotatorConfig, progress: ProgressBar
) -> Iterator[tuple[Model, dict[str, float]]]:
    """The model and the mean losses since the last time, every `save_every` steps and at the end."""
    assert model.head is not None
    module, steps = model.module, config.optimizer.steps
    variables = {**model.variables, "params": {**model.variables["params"], TASK_HEAD: model.head.params}}
    replacements = replacement_codons([genome.codon_counts for genome in genomes])
    objective = gene_objective(config.augmentation, config.loss, replacements)
    mesh = make_mesh(None, variables)
    state = new_state(module, place(variables, mesh), mesh=mesh)
    step = make_step(module, config.optimizer, objective=objective, mesh=mesh)
    stream = batches(genomes, config.batch, config.model.context, config.seed)
    key, sums = jax.random.key(config.seed), []
    with progress("Training", steps, 0) as advance:
        for number, (rate, batch) in enumerate(
            zip(learning_rates(config.optimizer), stream, strict=False), 1
        ):
            placed = batch if mesh.size == 1 else place_batch(batch, mesh, objective.fillers(module))
            state, metrics = step(state, placed, rate, key)
            advance()
            is_due = number % config.save_every == 0 or number == steps
            # Reading a step's metrics makes the host wait, so only some are read.
            if number % 16 == 0 or is_due:
                sums.append(jax.device_get(metrics.sums))
                if metrics.skipped_in_a_row >= _MOST_SKIPPED:
                    raise UserError(f"the loss is not finite at step {number}; lower optimizer.learning_rate")
            if is_due:
                yield _trained(model, state.variables), {"step": number, **mean_losses(sums)}
                sums.clear()


def _trained(model: Model, variables: PyTree) -> Model:
    variables = jax.device_get(variables)
    return Model(model.module, variables, Head(GENE_HEAD, variables["params"].pop(TASK_HEAD)))


def _save(model: Model, folder: Path) -> None:
    save_model(folder, model.config, model.variables, model.head, "float16")


def _score(model: Model, source: AnnotatedGenome, root: Path) -> dict[str, float]:
    """F1 for each kind of match."""
    assert model.head is not None
    genome = open_reference(root / source.sequence)
    known = read_genes(root / (source.annotation or source.sequence), genome).genes
    circular = circular_contigs(genome, None)
    genes = find_genes(model.module, model.variables, model.head, genome, circular, source.table)
    lengths = {contig.name: contig.length for contig in genome.contigs}
    return {match: x["f1"] for match, x in score_genes((x.span for x in genes), known, lengths).items()}
