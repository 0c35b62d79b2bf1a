"""How each model corrupts its input for pre-training."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from jaxdna.data.tokenizer import Tokenizer

IGNORED = -100
"""The label of a position that the loss leaves out."""

Batch = dict[str, NDArray[np.int32]]
"""`ids` and `labels`, of one shape. A label is the true id at a chosen position and IGNORED elsewhere."""


@dataclasses.dataclass(frozen=True)
class MaskingRecipe:
    """Each base is chosen independently, then masked, replaced by a random base or left as it is."""

    rate: float
    includes_n: bool
    """Whether N can be chosen, and drawn as a replacement."""
    mask_share: float = 0.8
    random_share: float = 0.1
    reverse_complement_rate: float = 0.5

    def corrupt(self, ids: NDArray[np.int32], tokenizer: Tokenizer, rng: np.random.Generator) -> Batch:
        """Corrupts ids of any shape. Padding is never chosen.

        It takes exactly one float64 from `rng` for each position, so rows come out the same however
        they are batched.
        """
        bases = np.array(tokenizer.base_ids[: 5 if self.includes_n else 4], np.int32)
        is_base = np.zeros(tokenizer.vocabulary_size, bool)
        is_base[bases] = True

        corrupted = ids.flatten()
        draws = rng.random(ids.size)
        chosen = np.flatnonzero(draws < self.rate)
        chosen = chosen[is_base[corrupted[chosen]]]
        labels = np.full(ids.size, IGNORED, np.int32)
        labels[chosen] = corrupted[chosen]

        # Given that a draw lies below a threshold, its ratio to the threshold is uniform again.
        fates = draws[chosen] / self.rate
        corrupted[chosen[fates >= 1 - self.mask_share]] = tokenizer.mask_id
        replaced = fates < self.random_share
        corrupted[chosen[replaced]] = bases[(fates[replaced] / self.random_share * bases.size).astype(int)]
        return {"ids": corrupted.reshape(ids.shape), "labels": labels.reshape(ids.shape)}


BASE_MASKING = MaskingRecipe(rate=0.15, includes_n=False)
HYBRIDMOE_MASKING = MaskingRecipe(rate=0.2, includes_n=True)
