"""How well a model predicts masked bases, beside what counting alone achieves."""

import dataclasses
import functools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array, PyTree

from jaxdna.config import Config
from jaxdna.data.masking import IGNORED
from jaxdna.data.neighbours import NeighbourCounts, baseline_scores
from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.batching import OnProgress, apply, run_windows
from jaxdna.tasks.masked_bases import masked_base_metrics, masked_base_sums
from jaxdna.tasks.windows import Window, windows


class EvaluateOptions(Config):
    mask_rate: float | None = pydantic.Field(None, gt=0, le=1)
    """The share of bases to choose; None is the rate that the model was trained with."""
    seed: int = pydantic.Field(0, ge=0)


def evaluate(
    module: MaskedModel,
    variables: PyTree,
    sequences: Iterable[str],
    options: EvaluateOptions,
    on_progress: OnProgress | None = None,
) -> dict[str, Any]:
    """The metrics of `masked_base_metrics` over clean sequences, with baselines and counts."""
    recipe = dataclasses.replace(module.masking, rate=options.mask_rate or module.masking.rate)
    # The baselines are fitted on the bases that the model sees, and scored on those it does not.
    seen, hidden = NeighbourCounts(module.tokenizer), NeighbourCounts(module.tokenizer)
    counts = {"sequences": 0, "bases": 0}

    def masked_windows() -> Iterator[Window]:
        for sequence in sequences:
            ids = module.tokenizer.encode(sequence)
            counts["sequences"] += 1
            counts["bases"] += len(ids)
            for window in windows(ids, module.config.context):
                # Seeding by content gives a sequence the same masks wherever it is in the input.
                rng = np.random.default_rng([options.seed, zlib.crc32(window.ids.data)])
                masked = recipe.corrupt(window.ids, module.tokenizer, rng)
                shown, counted = masked["ids"], window.labels != IGNORED
                chosen = counted & (masked["labels"] != IGNORED)
                is_mask = shown == module.tokenizer.mask_id
                seen.add(shown, window.ids, counted & ~chosen & ~is_mask)
                hidden.add(shown, window.ids, chosen & is_mask)
                yield Window(shown, np.where(chosen, window.ids, IGNORED), window.bases)

    total = np.zeros(len(_SUMS))
    for _, row in run_windows(_forward, module, variables, masked_windows(), on_progress):
        total += row
    sums = dict(zip(_SUMS, total, strict=True))
    if not sums["masked"]:
        raise UserError(
            f"none of the input's {counts['bases']:,} bases was masked, so there is nothing to score; "
            "give more sequence of A, C, G and T, or raise the mask rate"
        )
    return {
        **masked_base_metrics(sums),
        "baselines": baseline_scores(seen, hidden),
        "mask_rate": recipe.rate,
        "masked_bases": int(sums["masked"]),
        **counts,
    }


_SUMS = ("chosen", "chosen_loss", "chosen_correct", "masked", "masked_loss", "masked_correct")


@functools.partial(jax.jit, static_argnums=0)
def _forward(module: MaskedModel, variables: PyTree, ids: Array, labels: Array) -> Array:
    rows = (array[:, None] for array in (apply(module, variables, ids).logits, ids, labels))
    sums = jax.vmap(functools.partial(masked_base_sums, tokenizer=module.tokenizer))(*rows)
    return jnp.stack([sums[name] for name in _SUMS], axis=-1)
