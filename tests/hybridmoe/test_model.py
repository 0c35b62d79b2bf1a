import jax
import numpy as np
import pytest

import jaxdna
from jaxdna import presets
from jaxdna.checkpoints.variables import abstract_variables
from jaxdna.errors import UserError
from jaxdna.layers.balancing import BalancingConfig
from jaxdna.layers.execution import Execution
from jaxdna.models.hybridmoe import HybridMoE
from jaxdna_train import pretrain
from jaxdna_train.metrics_log import read_rows


def preset(name, **changes):
    return presets.model_config(presets.read(f"hybridmoe-{name}")["model"] | changes, name)


def size(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def test_the_large_preset_has_the_cards_counts():
    config = preset("1.2b")
    variables = abstract_variables(config)
    params = variables["params"]
    sparse = params["sparse"]
    total = size(params) + size(variables["router"])
    idle = size([sparse["experts"]["gate_up"], sparse["experts"]["down"]]) * 10 // 12
    assert (total, size(variables["router"])) == (1_199_646_876, 156)
    assert total - idle == 381_757_596
    assert size(sparse["attention"]) == 13 * 4_063_744

    # Each active weight of a matrix is one multiply-add, and attention adds 8 heads of 256 + 256 a pair.
    vectors = [leaf for path, leaf in jax.tree.leaves_with_path(params) if path[-1].key != "kernel"]
    matrices = size(params) - size(vectors) + idle * 2 // 10
    assert HybridMoE(config).flops_per_base(8192, {}) == 2 * matrices + 2 * 18 * 8192 * 8 * 512


def test_the_middle_preset_is_near_its_name():
    assert size(abstract_variables(preset("50m"))["params"]) == pytest.approx(50e6, rel=0.05)


def test_dense_layers_may_be_left_out_but_experts_may_not():
    variables = abstract_variables(preset("tiny", first_dense=0, last_dense=0))
    assert set(variables["params"]) == {"embedding", "sparse", "final_norm", "head"}
    with pytest.raises(UserError, match="none of the 3 for experts"):
        preset("tiny", first_dense=2)


@pytest.mark.slow
def test_neither_the_pad_row_nor_the_biases_get_a_gradient(golden_model):
    config, variables = golden_model
    module = HybridMoE(config, Execution(dtype="float32", backend="reference"))
    ids = np.int32([[1, 10, 11, 1, 2, 1]])
    gradients = jax.jit(jax.grad(lambda v: module.apply(v, ids).logits.sum()))(variables)
    rows = np.asarray(gradients["params"]["embedding"]["embedding"])
    assert np.flatnonzero(rows.any(axis=1)).tolist() == [2, 10, 11]
    assert not np.any(gradients["router"]["sparse"]["experts"]["bias"])


@pytest.mark.parametrize("enabled", [True, False])
def test_balancing_has_a_switch(golden_model, enabled):
    config, variables = golden_model
    balancing = BalancingConfig(enabled=enabled, warmup_steps=0, every=1)
    module = HybridMoE(config.model_copy(update={"balancing": balancing}))
    state = {name: jax.tree.map(np.zeros_like, variables[name]) for name in ("router", "balancing")}
    statistics = {"expert_tokens": np.float32([[890] + [10] * 11, [0] + [10] * 10 + [400]])}

    bias = np.asarray(jax.jit(module.after_step)(state, statistics, 0)["router"]["sparse"]["experts"]["bias"])

    np.testing.assert_allclose(bias[:, 0], [-0.01, 0.01] if enabled else [0, 0], rtol=1e-5)
    report = jax.jit(module.report)(statistics)
    np.testing.assert_allclose([report["busiest_expert"], report["idlest_expert"]], [0.845, 0.005], rtol=1e-5)


@pytest.mark.slow
def test_a_run_keeps_its_biases_and_running_counts(tmp_path):
    overrides = {"model.balancing.warmup_steps": 2, "model.balancing.every": 3, "log.held_out_bases": 1024}
    pretrain(
        "hybridmoe-tiny", tmp_path, steps=7, overrides=overrides | {"data.batch": 4, "data.micro_batch": 2}
    )
    model = jaxdna.load(tmp_path)
    assert np.any(model.variables["router"]["sparse"]["experts"]["bias"])
    # Two steps have passed since the biases moved, each with two choices for each of its bases.
    assert np.sum(model.variables["balancing"]["counts"]) == 2 * 2 * 4 * model.config.context
    assert all(1 / 12 < row["busiest_expert"] <= 1 / 2 for row in read_rows(tmp_path / "metrics.jsonl"))
