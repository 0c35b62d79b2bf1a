"""A model with the mistake that the check of gathered activations is there to catch."""

from typing import Literal

import flax.linen as nn
import jax

from jaxdna.parallel.shards import shard_axes
from tests.train.stand_in import StandIn, StandInConfig

ENTRY = "tests.cluster.gathering:Gathering"


class GatheringConfig(StandInConfig):
    architecture: Literal["gathering"] = "gathering"


class Gathering(StandIn):
    config_type = GatheringConfig

    @nn.compact
    def __call__(self, ids, *, keep_layers=False):
        output = StandIn(self.config, name="body")(ids)
        if not shard_axes():
            return output
        everyones = jax.lax.all_gather(output.hidden, shard_axes(), tiled=True)
        return output.replace(logits=output.logits * everyones.max())

    @nn.nowrap
    def after_step(self, state, statistics, step):
        return state
