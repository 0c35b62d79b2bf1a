"""One stage of a gene finder's training."""

import functools
from collections.abc import Iterator

import jax
import optax

from jaxdna.errors import UserError
from jaxdna.model import Model
from jaxdna.models.head import TASK_HEAD, Head
from jaxdna.parallel import make_mesh, place, place_batch
from jaxdna.progress import Advance
from jaxdna.tasks.genes.network import GENE_HEAD
from jaxdna_train.genes.augmentation import replacement_codons
from jaxdna_train.genes.config import Stage
from jaxdna_train.genes.examples import LabelledGenome, batches
from jaxdna_train.genes.objective import gene_objective, mean_losses
from jaxdna_train.genes.optimizer import muon
from jaxdna_train.optimizer import learning_rates
from jaxdna_train.step import make_step, new_state

_LOOK_EVERY = 10
"""Steps between updates of the average. Reading the losses then makes the host wait."""
_AVERAGE_POWER = 6
"""A step's weight in the average rises as this power of its number."""
_MOST_SKIPPED = 20

_average = jax.jit(optax.incremental_update)


def train_stage(
    model: Model, genomes: list[LabelledGenome], stage: Stage, seed: int, save_every: int, advance: Advance
) -> Iterator[tuple[Model, dict[str, float]]]:
    """The averaged weights and the recent losses, every `save_every` steps and at the end."""
    assert model.head is not None
    module, steps = model.module, stage.optimizer.steps
    variables = {**model.variables, "params": {**model.variables["params"], TASK_HEAD: model.head.params}}
    replacements = replacement_codons([genome.codon_counts for genome in genomes])
    objective = gene_objective(stage.augmentation, stage.loss, replacements)
    mesh, optimizer = make_mesh(None, variables), functools.partial(muon, stage.optimizer)
    state = new_state(module, variables, mesh=mesh, optimizer=optimizer)
    step = make_step(module, stage.optimizer, objective=objective, mesh=mesh, optimizer=optimizer)
    stream = batches(genomes, stage.batch, model.config.context, stage.augmentation.shortened_genes, seed)
    key, average, sums = jax.random.key(seed), place(variables["params"], mesh), []
    for number, rate in enumerate(learning_rates(stage.optimizer), 1):
        state, metrics = step(state, place_batch(next(stream), mesh, objective.fillers(module)), rate, key)
        advance()
        is_due = number % save_every == 0 or number == steps
        if number % _LOOK_EVERY == 0 or is_due:
            share = 1 - max(1 - _LOOK_EVERY / number, 0.0) ** (_AVERAGE_POWER + 1)
            average = _average(state.variables["params"], average, share)
            sums.append(jax.device_get(metrics.sums))
            if metrics.skipped_in_a_row >= _MOST_SKIPPED:
                raise UserError(f"the loss is not finite at step {number}; lower the learning rate")
        if is_due:
            trained = jax.device_get({**state.variables, "params": average})
            head = Head(GENE_HEAD, trained["params"].pop(TASK_HEAD))
            yield Model(module, trained, head), {"step": number, **mean_losses(sums)}
            sums.clear()
