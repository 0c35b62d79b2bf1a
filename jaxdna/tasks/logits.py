"""A model's logits for whole sequences, each in one pass."""

from collections.abc import Iterable, Iterator

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.batching import apply, run_windows
from jaxdna.tasks.windows import Window

LONGEST_PASS = 131_072
"""In bases; a model with a longer context takes that instead."""


def logits(module: MaskedModel, variables: PyTree, sequences: Iterable[str]) -> list[np.ndarray]:
    """A float32 (length, vocabulary) array for each clean sequence."""
    # Listing the windows first refuses a sequence that is too long before any work is done.
    results = run_windows(_forward, module, variables, list(_whole_sequences(module, sequences)))
    return [row[: window.bases].copy() for window, row in results]


def _whole_sequences(module: MaskedModel, sequences: Iterable[str]) -> Iterator[Window]:
    limit = max(LONGEST_PASS, module.config.context)
    for index, sequence in enumerate(sequences):
        ids = module.tokenizer.encode(sequence)
        if len(ids) > limit:
            raise UserError(
                f"sequences[{index}] has {len(ids):,} bases, and `logits` takes at most {limit:,} in one "
                "pass; cut it into pieces, or use `embed` or `evaluate`, which take any length"
            )
        yield Window(ids, ids, len(ids))


def _forward(module: MaskedModel, variables: PyTree, ids: Array, labels: Array) -> Array:
    return apply(module, variables, ids).logits.astype(jnp.float32)
