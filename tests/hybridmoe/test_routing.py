"""The router and load balancing, against the model card's rules written out in NumPy."""

import functools

import jax
import numpy as np
import pytest

from jaxdna.layers.balancing import BalancingConfig, rebalance
from jaxdna.layers.experts import ExpertsConfig, route

route = jax.jit(route, static_argnums=2)
rebalance = jax.jit(rebalance, static_argnums=4)
CARD = ExpertsConfig(hidden_width=1)


def plain_route(logits, bias, config):
    scores = 1 / (1 + np.exp(-logits.astype(float)))
    merit = scores + bias
    groups = np.arange(config.routed).reshape(config.groups, -1)
    ranked = sorted(groups, key=lambda group: -np.sort(merit[group])[-2:].sum())
    candidates = np.concatenate(ranked[: config.kept_groups])
    chosen = sorted(candidates, key=lambda expert: -merit[expert])[: config.per_token]
    return chosen, config.scale * scores[chosen] / (scores[chosen].sum() if config.normalise else 1)


@pytest.mark.parametrize("offset", [0, -2], ids=["positive merit", "negative merit"])
@pytest.mark.parametrize(
    "config",
    [CARD, ExpertsConfig(hidden_width=1, routed=8, groups=4, per_token=3, normalise=False, scale=2.5)],
    ids=["card", "other"],
)
def test_choices_and_weights(config, offset):
    random = np.random.default_rng(0)
    logits = random.standard_normal((300, config.routed), np.float32)
    bias = offset + 0.2 * random.standard_normal(config.routed, np.float32)
    chosen, weights = route(logits, bias, config)
    expected_chosen, expected_weights = zip(*(plain_route(row, bias, config) for row in logits), strict=True)
    np.testing.assert_array_equal(chosen, expected_chosen)
    np.testing.assert_allclose(weights, expected_weights, rtol=1e-5)


def test_equal_and_vanishing_scores_still_give_two_experts():
    chosen, weights = route(np.float32([[0] * 12, [-200] * 12]), np.zeros(12, np.float32), CARD)
    np.testing.assert_array_equal(chosen, [[0, 1], [0, 1]])
    np.testing.assert_array_equal(weights, [[0.5, 0.5], [0, 0]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"groups": 5}, "equal groups"),
        ({"groups": 12}, "2 or more"),
        ({"kept_groups": 4}, "cannot keep 4"),
        ({"per_token": 9}, "9 of the 8"),
    ],
)
def test_impossible_routing_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        ExpertsConfig(hidden_width=1, **settings)


def test_biases_move_every_ten_steps_after_the_warm_up():
    loads = np.random.default_rng(0).poisson([[5, 100, 110, 0], [900, 90, 100, 1]], (535, 2, 4))
    bias = counts = expected = np.zeros((2, 4), np.float32)
    for step, load in enumerate(loads):
        bias, counts = rebalance(bias, counts, load.astype(np.float32), step, BalancingConfig())
        if step + 1 in (510, 520, 530):
            n = loads[step - 9 : step + 1].sum(axis=0)
            target = np.clip(-0.1 * np.log((n + 1) / n.mean(axis=1, keepdims=True)), -0.2, 0.2)
            expected = 0.95 * expected + 0.05 * target
        np.testing.assert_allclose(bias, expected, atol=1e-7)
    np.testing.assert_array_equal(counts, loads[530:].sum(axis=0))


def test_steps_of_nothing_but_padding_leave_the_biases_alone():
    filled = functools.partial(np.full, (2, 4), dtype=np.float32)
    bias, _ = rebalance(filled(0.1), filled(0), filled(0), 509, BalancingConfig())
    np.testing.assert_array_equal(bias, filled(0.1))
