"""A model that compiles in a moment and uses every hook of `MaskedModel`.

`python -m tests.train.stand_in ...` is the `jaxdna` command with this architecture added.
"""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp

from jaxdna.data.masking import BASE_MASKING
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.models import ARCHITECTURES
from jaxdna.models.base import MaskedModel, ModelConfig, ModelOutput

ENTRY = {"stand-in": "tests.train.stand_in:StandIn"}


class StandInConfig(ModelConfig):
    architecture: Literal["stand-in"] = "stand-in"
    context: int = 32
    width: int = 8
    auxiliary: bool = True
    poison: tuple[int, ...] = ()
    """A batch whose first id is one of these gets non-finite logits."""


class StandIn(MaskedModel):
    config_type = StandInConfig
    tokenizer = BASE_TOKENIZER
    masking = BASE_MASKING

    @nn.compact
    def __call__(self, ids, *, keep_layers=False):
        vocabulary, width = self.tokenizer.vocabulary_size, self.config.width
        valid = (ids != self.tokenizer.pad_id).astype(jnp.float32)
        tokens = nn.one_hot(ids, vocabulary) * valid[..., None]
        previous = jnp.pad(tokens, ((0, 0), (1, 0), (0, 0)))[:, :-1]
        tilt = self.variable("balance", "tilt", jnp.zeros, ()).value
        hidden = jnp.tanh(nn.Dense(width, name="outer", precision="highest")(previous - tokens / 2) + tilt)
        logits = nn.Dense(vocabulary, name="head", precision="highest")(hidden)
        for poison in self.config.poison:
            logits *= jnp.where(ids[0, 0] == poison, jnp.nan, 1.0)
        gates = nn.sigmoid(hidden[..., :2]) * valid[..., None]
        statistics = {"tokens": valid.sum(), "gates": gates.sum((0, 1))}
        return ModelOutput(logits, hidden, {}, statistics, {})

    @nn.nowrap
    def flops_per_base(self, length, report):
        return 4.0 * self.config.width * self.tokenizer.vocabulary_size

    @nn.nowrap
    def auxiliary_loss(self, statistics):
        means = statistics["gates"] / jnp.maximum(statistics["tokens"], 1)
        return means[0] * means[1] if self.config.auxiliary else None

    @nn.nowrap
    def report(self, statistics):
        return {"openness": statistics["gates"][0] / jnp.maximum(statistics["tokens"], 1)}

    @nn.nowrap
    def after_step(self, state, statistics, step):
        drift = 0.01 * self.report(statistics)["openness"] / (1 + step.astype(jnp.float32))
        return {"balance": {"tilt": state["balance"]["tilt"] + drift}}

    @nn.nowrap
    def learning_rate_scale(self, path):
        return 3.0 if path[0] == "outer" else 1.0


if __name__ == "__main__":
    from jaxdna.cli import main

    ARCHITECTURES.update(ENTRY)
    main()
