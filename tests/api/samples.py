"""Small models and sequences that the tests of the public interface share."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np

import jaxdna
from jaxdna.data.masking import BASE_MASKING
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.models.base import MaskedModel, ModelConfig, ModelOutput

GOLDEN = Path(__file__).parents[1] / "golden"
SAVED = GOLDEN / "model-folder-v1"
ARCHITECTURES = ("ldarnet", "hybridmoe", "trinity")


def dna(length, seed=0):
    return "".join(np.random.default_rng([seed, length]).choice(list("ACGT"), length))


def reverse_complement(sequence):
    return sequence[::-1].translate(str.maketrans("ACGT", "TGCA"))


class Transparent(MaskedModel):
    """Its states are each position's id, the bases to its left and those to its right in the window.

    Its logits favour the id on the left, and its outputs at padding are huge.
    """

    tokenizer = BASE_TOKENIZER
    masking = BASE_MASKING

    def __call__(self, ids, *, keep_layers=False):
        valid = ids != self.tokenizer.pad_id
        left = jnp.cumsum(valid, axis=1) - 1
        right = valid.sum(axis=1, keepdims=True) - left - 1
        hidden = jnp.where(valid[..., None], jnp.stack([ids, left, right], -1).astype(jnp.float32), 1e9)
        previous = jnp.pad(ids[:, :-1], ((0, 0), (1, 0)))
        logits = self.get_variable("params", "sharpness") * jnp.eye(7)[previous]
        layers = {f"layer.{i}": hidden * (i + 2) for i in range(3 * keep_layers)}
        return ModelOutput(logits, hidden, layers, {}, {})


def transparent(context=64):
    config = ModelConfig(architecture="transparent", context=context)
    return jaxdna.Model(Transparent(config), {"params": {"sharpness": np.float32(3)}})
