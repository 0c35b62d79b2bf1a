"""Cross-entropy and accuracy at the bases that masking chose, for training and evaluation alike."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxdna.data.masking import IGNORED
from jaxdna.data.tokenizer import Tokenizer


def masked_base_sums(
    logits: Float[Array, "batch length vocabulary"],
    ids: Int[Array, "batch length"],
    labels: Int[Array, "batch length"],
    tokenizer: Tokenizer,
) -> dict[str, Array]:
    """float32 sums, which add up over batches. The softmax covers `tokenizer.output_ids`.

    `chosen`, `chosen_loss` and `chosen_correct` are over every labelled position. `masked`,
    `masked_loss` and `masked_correct` are over those where `ids` holds the mask token.
    """
    classes = np.asarray(tokenizer.output_ids, np.int32)
    class_logits = jnp.stack([logits[..., i] for i in classes], axis=-1).astype(jnp.float32)
    is_label = labels[..., None] == classes[None, None]
    loss = -jnp.sum(jnp.where(is_label, jax.nn.log_softmax(class_logits), 0.0), axis=-1)
    correct = jnp.asarray(classes)[jnp.argmax(class_logits, axis=-1)] == labels
    chosen = labels != IGNORED
    sums = {}
    for name, where in (("chosen", chosen), ("masked", chosen & (ids == tokenizer.mask_id))):
        sums[name] = jnp.sum(where, dtype=jnp.float32)
        sums[f"{name}_loss"] = jnp.sum(jnp.where(where, loss, 0.0))
        sums[f"{name}_correct"] = jnp.sum(where & correct, dtype=jnp.float32)
    return sums


def masked_base_metrics(sums: Mapping[str, ArrayLike]) -> dict[str, float]:
    """Means in nats and as shares, on the host; they are zero where no position counts.

    `cross_entropy` and `accuracy` are at the mask token, where the input cannot give the base away.
    """
    totals = {name: float(np.asarray(value)) for name, value in sums.items()}
    masked, chosen = max(totals["masked"], 1), max(totals["chosen"], 1)
    return {
        "cross_entropy": totals["masked_loss"] / masked,
        "accuracy": totals["masked_correct"] / masked,
        "chosen_cross_entropy": totals["chosen_loss"] / chosen,
        "chosen_accuracy": totals["chosen_correct"] / chosen,
    }
