"""The smallest models that still use every kernel, and batches for them."""

import functools

import jax
import numpy as np

import jaxdna
from jaxdna import presets
from jaxdna.layers.execution import Execution
from tests.train.stand_in import StandIn, StandInConfig

SIZES = {
    "ldarnet": {
        "layout": ["t1", ["m1"], "t1"],
        "widths": [16, 16],
        "expand": 1,
        "mamba_head_width": 16,
        "attention_heads": [1, 1],
    },
    "trinity": {"layers": 1, "heads": 2, "attention_radii": [4, 16]},
    "hybridmoe": {
        "layers": 1,
        "first_dense": 0,
        "last_dense": 0,
        # The biases move at every step, so counts that were not global would change the routing.
        "balancing": {"warmup_steps": 0, "every": 1, "momentum": 0.5},
    },
}


@functools.cache
def _model(name):
    values = presets.read(f"{name}-tiny")["model"] | SIZES[name]
    if name == "hybridmoe":
        values["attention"] |= {"heads": 1}
    model = jaxdna.create(presets.model_config(values, name))
    return model.module, jax.device_get(model.variables)


def small_model(name, **execution):
    """A module, and its variables on the host."""
    module, variables = _model(name)
    return module.clone(execution=Execution(**{"dtype": "float32"} | execution)), variables


@functools.cache
def stand_in():
    """It is wide enough for its two kernels to be stored in shards."""
    module = StandIn(StandInConfig(width=192))
    return module, jax.device_get(jax.jit(module.init)(jax.random.key(0), np.zeros((1, 8), np.int32)))


def ragged_batch(module, rows, length, seed=0):
    """Rows grow from a few bases to the full length, so devices hold very different counts."""
    random, tokenizer = np.random.default_rng(seed), module.tokenizer
    ids = random.choice(tokenizer.encode("ACGT"), (rows, length)).astype(np.int32)
    ids[np.arange(length) >= np.linspace(5, length, rows)[:, None]] = tokenizer.pad_id
    return module.masking.corrupt(ids, tokenizer, random)
