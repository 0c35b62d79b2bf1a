"""The gene finder's loss."""

import functools

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PyTree
from numpy.typing import NDArray

from jaxdna.data.gene_labels import FRAME_NUMBERS, UNKNOWN, Labels
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.models.base import MaskedModel
from jaxdna.models.head import TASK_HEAD, apply_head
from jaxdna.tasks.batching import apply
from jaxdna.tasks.genes.network import PHASES, START, STOP, by_strand
from jaxdna_train.genes.augmentation import augment
from jaxdna_train.genes.config import Augmentation, LossWeights
from jaxdna_train.objective import Batch, Objective, Totals

BASES_PER_GENE = 1000
"""Brings the terms that count once for each gene to the scale of those that count for each base."""


def gene_objective(augmentation: Augmentation, weights: LossWeights, replacements: NDArray) -> Objective:
    """`replacements` is from `replacement_codons`."""

    def totals(module: MaskedModel, variables: PyTree, batch: Batch, keys: Array) -> Totals:
        rewrite = functools.partial(augment, config=augmentation, replacements=jnp.asarray(replacements))
        examples = jax.vmap(rewrite)(batch, keys)
        output = apply(module, variables, examples.ids)
        sums = label_losses(
            by_strand(apply_head(variables["params"][TASK_HEAD], output.hidden)), examples.labels
        )
        guesses = _cross_entropy(output.logits[..., :4].swapaxes(1, 2), examples.bases)
        sums["hidden_bases"] = _sum(guesses, examples.hidden)
        per_gene = (
            weights.start * sums["start"] + weights.ranking * sums["ranking"] + weights.stop * sums["stop"]
        )
        per_base = weights.phase * sums["phase"] / 2 + weights.hidden_bases * sums["hidden_bases"]
        sums["loss"] = BASES_PER_GENE * per_gene + per_base
        sums["weight"] = jnp.sum(batch["ids"] != BASE_TOKENIZER.pad_id, dtype=jnp.float32)
        return Totals(sums, output.statistics)

    return Objective(totals)


def label_losses(logits: Float[Array, "batch 2 6 length"], labels: Labels) -> dict[str, Array]:
    """Sums of cross-entropy, and the number of starts that `ranking` covers."""
    sums = {"phase": _sum(_cross_entropy(logits[:, :, PHASES], labels.phase), labels.phase != UNKNOWN)}
    for name, output, truth in (("start", START, labels.start), ("stop", STOP, labels.stop)):
        losses = optax.sigmoid_binary_cross_entropy(logits[:, :, output], (truth == 1).astype(jnp.float32))
        sums[name] = _sum(losses, truth != UNKNOWN)

    members = jax.nn.one_hot(jnp.where(labels.start == UNKNOWN, 0, labels.frame) - 1, FRAME_NUMBERS)
    is_start = (labels.start == 1).astype(jnp.float32)
    log_probability = jax.nn.log_sigmoid(logits[:, :, START])
    mass, starts = (jnp.sum(x[..., None] * members, axis=2) for x in (jnp.exp(log_probability), is_start))
    sums["ranking"] = jnp.sum(starts * jnp.log(mass + 1e-12)) - jnp.sum(is_start * log_probability)
    sums["starts"] = starts.sum()
    return sums


def mean_losses(steps: list[dict[str, NDArray]]) -> dict[str, float]:
    """From some steps' sums: for each base, or for each gene if the term counts once for each."""
    sums = {name: sum(float(step[name]) for step in steps) for name in steps[0]}
    counts = {"loss": "weight", "phase": "weight", "start": "starts", "ranking": "starts", "stop": "starts"}
    return {name: sums[name] / max(sums[count], 1) for name, count in counts.items()}


def _cross_entropy(logits: Float[Array, "... classes length"], truth: Array) -> Array:
    chosen = jax.nn.one_hot(truth, logits.shape[-2], axis=-2)
    return optax.softmax_cross_entropy(logits, chosen, axis=-2)


def _sum(values: Array, counted: Bool[Array, "..."]) -> Array:
    return jnp.where(counted, values, 0).sum()
