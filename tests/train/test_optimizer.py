import math

import jax
import numpy as np
import optax
import pytest
from flax import traverse_util

from jaxdna_train.config import OptimizerConfig
from jaxdna_train.optimizer import learning_rates, make_optimizer
from tests.train.stand_in import StandIn, StandInConfig


def authors_factor(update, steps):
    rising, falling = max(steps // 10, 1), max(steps // 5, 1)
    k = update - (steps - falling) + 1
    if update < rising:
        return (update + 1) / rising
    return 1 if k <= 1 else 1 - 0.95 * (1 - k**-0.5) / (1 - falling**-0.5)


@pytest.mark.parametrize("steps", [1, 2, 9, 37, 10_000])
def test_warmup_stable_decay_is_ldarnets_schedule(steps):
    rates = learning_rates(OptimizerConfig(steps=steps, learning_rate=1, schedule="warmup-stable-decay"))
    np.testing.assert_allclose(rates, [authors_factor(s, steps) for s in range(steps)], atol=1e-6)


def test_cosine_rises_to_the_peak_and_ends_at_a_tenth():
    rates = learning_rates(OptimizerConfig(steps=105, learning_rate=0.5, warmup_steps=5))
    falling = [0.05 + 0.45 * (1 + math.cos(math.pi * k / 100)) / 2 for k in range(1, 101)]
    np.testing.assert_allclose(rates, [0.1, 0.2, 0.3, 0.4, 0.5, *falling], atol=1e-6)


def test_groups_clipping_and_decay_match_adamw_written_out():
    rng = np.random.default_rng(0)
    paths = [(layer, name) for layer in ("outer", "head") for name in ("kernel", "bias")]
    rates, decays = np.array([0.3, 0.3, 0.1, 0.1]), np.array([0.5, 0, 0.5, 0])

    def as_tree(values):
        return traverse_util.unflatten_dict(dict(zip(paths, values.astype(np.float32), strict=True)))

    expected, first, second = rng.standard_normal(4), 0, 0
    optimizer = make_optimizer(StandIn(StandInConfig()), OptimizerConfig(weight_decay=0.5), 0.1)
    params = as_tree(expected)
    state = optimizer.init(params)
    for count, scale in enumerate((5, 0.1, 2), start=1):
        gradients = scale * rng.standard_normal(4)
        with jax.numpy_dtype_promotion("standard"):
            updates, state = optimizer.update(as_tree(gradients), state, params)
        params = optax.apply_updates(params, updates)

        gradients /= max(np.linalg.norm(gradients), 1)
        first, second = 0.9 * first + 0.1 * gradients, 0.95 * second + 0.05 * gradients**2
        direction = first / (1 - 0.9**count) / (np.sqrt(second / (1 - 0.95**count)) + 1e-8)
        expected = expected - rates * (direction + decays * expected)
    np.testing.assert_allclose([params[layer][name] for layer, name in paths], expected, atol=1e-5)
