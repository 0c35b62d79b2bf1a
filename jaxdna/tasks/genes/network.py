"""What the gene finder's network reads and says."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from jaxdna.data.codons import CODONS, codons_of
from jaxdna.data.gene_labels import Labels
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.models.head import HeadConfig

PHASES, START, STOP = slice(0, 4), 4, 5
_OUTPUTS = ("non-coding", "codon position 1", "codon position 2", "codon position 3", "start", "stop")

GENE_HEAD = HeadConfig(
    task="per-base",
    labels=tuple(f"{output} {strand}" for strand in "+-" for output in _OUTPUTS),
    groups=(4, 1, 1, 4, 1, 1),
)


def hide_tga(bases: Any) -> Any:
    """Puts the mask token for the A of each TGA on either strand, which tells the network of table 4."""
    xp, codons = bases.__array_namespace__(), codons_of(bases)
    hidden = xp.roll(codons == CODONS.index("TGA"), 2, axis=-1) | (codons == CODONS.index("TCA"))
    return xp.where(hidden, BASE_TOKENIZER.mask_id, bases)


def by_strand(logits: Float[Array, "batch length 12"]) -> Float[Array, "batch 2 6 length"]:
    """Each strand's outputs, from its own 5' end."""
    forward, reverse = jnp.split(logits.swapaxes(1, 2), 2, axis=1)
    return jnp.stack([forward, reverse[..., ::-1]], axis=1)


def codon_scores(logits: Float[Array, "batch 2 6 length"]) -> Float[Array, "batch 2 3 length"]:
    """For the codon that begins at each base, the log-odds of: in a gene's frame, its start, its stop."""
    phases = jnp.unstack(logits[:, :, PHASES], axis=2)
    coding = sum(
        jnp.roll(phases[k] - jax.nn.logsumexp(jnp.stack(phases[:k] + phases[k + 1 :]), 0), 1 - k, axis=-1)
        for k in (1, 2, 3)
    )
    return jnp.stack([coding / 3, logits[:, :, START], logits[:, :, STOP]], axis=2)


def scores_of_labels(labels: NDArray[np.int8]) -> NDArray[np.float16]:
    """The `codon_scores` of a network that is sure of `label_contig`'s labels, for the decoder's ceiling."""
    truth = Labels(*labels.swapaxes(0, 1))
    return np.where(
        np.stack([truth.phase, truth.start, truth.stop], axis=1) == 1, np.float16(10), np.float16(-10)
    )
