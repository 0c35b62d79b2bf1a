import functools
import json
import math
import os
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxdna
from jaxdna import presets
from jaxdna.checkpoints.ldarnet import name_table
from jaxdna.checkpoints.variables import abstract_variables, flatten, random_variables
from jaxdna.layers import packing
from jaxdna.layers.execution import Execution
from jaxdna.models.ldarnet import LDARNet
from jaxdna.models.ldarnet_config import LDARNetConfig

GOLDEN = Path(__file__).parents[1] / "golden" / "ldarnet"
EXPECTED = dict(np.load(GOLDEN / "expected.npz"))
PAD = LDARNet.tokenizer.pad_id
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
SMALL = {
    "context": 64,
    "layout": ["m1", ["M1"], "t1"],
    "widths": [16, 32],
    "feed_forward_widths": [0, 128],
    "attention_heads": [2, 2],
    "rotary_widths": [8, 8],
    "attention_radii": [5, None],
    "state_size": 8,
    "mamba_head_width": 16,
}
NESTED = SMALL | {
    "layout": ["m1", ["t1", ["M2"], "m1"], "t1"],
    **{
        key: [*values, values[-1]]
        for key, values in SMALL.items()
        if isinstance(values, list) and key != "layout"
    },
}


@pytest.fixture(scope="module")
def golden():
    """Reading the file takes torch. Without it, the variable names a model folder converted from the file."""
    return jaxdna.load(os.environ.get("JAXDNA_GOLDEN_LDARNET", GOLDEN / "model.pt"))


def module(config, **execution):
    return LDARNet(config, Execution(**{"dtype": "float32", "backend": "reference"} | execution))


@functools.cache
def small(nested=False, **changes):
    config = LDARNetConfig(**(NESTED if nested else SMALL) | changes)
    return config, random_variables(config, 0)


@functools.partial(jax.jit, static_argnums=0)
def forward(model, variables, ids):
    return model.apply(variables, ids, keep_layers=True)


def loss_and_gradients(model, variables, ids, labels):
    def loss(params):
        output = model.apply({"params": params}, ids)
        losses = optax.softmax_cross_entropy_with_integer_labels(output.logits, jnp.maximum(labels, 0))
        return jnp.mean(losses, where=labels >= 0) + model.auxiliary_loss(output.statistics), output

    return jax.jit(jax.value_and_grad(loss, has_aux=True))(variables["params"])


def padded(rows, length, fill=PAD):
    return np.stack([np.pad(row, (0, length - len(row)), constant_values=fill) for row in rows]).astype(
        np.int32
    )


def assert_golden_row(output, row, index):
    length = len(EXPECTED[f"{index}/ids"])
    ours = {
        "boundary_prob": output.routing["probability.0"],
        "hidden": output.hidden,
        "logits": output.logits,
    }
    for name, values in ours.items():
        np.testing.assert_allclose(values[row, :length], EXPECTED[f"{index}/{name}"], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("backend", ["reference", "xla", slow("triton")])
def test_golden_outputs_in_a_padded_batch(golden, backend):
    ids = padded([EXPECTED[f"{i}/ids"] for i in range(3)], 157)
    output = forward(module(golden.config, backend=backend), golden.variables, ids)
    for i in range(3):
        assert_golden_row(output, i, i)


@pytest.mark.parametrize(
    ("backend", "shape"),
    [
        slow("reference", (2, 157)),
        slow("xla", (1, 150)),
        ("xla", (2, 157)),
        slow("triton", (1, 150)),
        slow("triton", (2, 157)),
    ],
)
def test_golden_loss_and_gradients_alone_and_padded(golden, backend, shape):
    empty_rows = [np.zeros(0, int)] * (shape[0] - 1)
    ids = padded([*empty_rows, EXPECTED["0/ids"]], shape[1])
    labels = padded([*empty_rows, EXPECTED["0/labels"]], shape[1], fill=-100)
    (loss, output), gradients = loss_and_gradients(
        module(golden.config, backend=backend), golden.variables, ids, labels
    )
    assert_golden_row(output, -1, 0)
    assert float(loss) == pytest.approx(float(EXPECTED["0/loss"]), rel=1e-5)
    ours = name_table(golden.config).to_torch({"params": gradients})
    expected = {key.removeprefix("0/grad/"): value for key, value in EXPECTED.items() if "/grad/" in key}
    assert sum(map(np.size, expected.values())) == optax.tree.size(gradients)
    for name, gradient in expected.items():
        assert np.linalg.norm(ours[name] - gradient) <= 1e-3 * np.linalg.norm(gradient), name


@pytest.mark.parametrize(("preset", "count"), [("2m", 2_011_288), ("110m", 110_687_296)])
def test_presets_have_the_published_sizes(preset, count):
    config = LDARNetConfig(**presets.read(f"ldarnet-{preset}")["model"])
    assert sum(leaf.size for leaf in jax.tree.leaves(abstract_variables(config))) == count
    multiplier = {"2m": 4.0, "110m": 3.0}[preset]
    model = LDARNet(config)
    assert model.learning_rate_scale(("embedding", "embedding")) == multiplier
    assert model.learning_rate_scale(("backbone", "inner", "widening")) == 1


def test_weight_decay_exempts_what_the_authors_exempt(golden):
    model = LDARNet(golden.config)
    marks = jax.tree.map_with_path(
        lambda path, x: np.full(x.shape, model.decays(tuple(key.key for key in path[1:])), np.float32),
        golden.variables,
    )
    for name, mark in name_table(golden.config).to_torch(marks).items():
        exempt = name.endswith(("bias", "A_log", ".D")) or "norm" in name
        assert (np.asarray(mark) != exempt).all(), name


def test_initial_values():
    values = {name.removeprefix("params/backbone/"): np.asarray(x) for name, x in flatten(small()[1]).items()}
    mixer = "inner/stack/group_0/mixer/"
    np.testing.assert_array_equal(values["router/query/kernel"], np.eye(16))
    assert not values["skip/kernel"].any() and not values["inner/widening"].any()
    assert 0 < np.abs(values["skip/bias"]).max() <= 0.25
    assert values[mixer + "input/kernel"].std() == pytest.approx(0.02, rel=0.1)
    assert values[mixer + "output/kernel"].std() == pytest.approx(0.02 / math.sqrt(4), rel=0.1)
    steps, rates = np.logaddexp(0, values[mixer + "step_bias"]), np.exp(values[mixer + "log_decay_rate"])
    assert ((steps >= 1e-3) & (steps <= 0.1) & (rates >= 1) & (rates <= 16)).all()


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), length=st.integers(1, 40))
def test_padding_anywhere_and_batch_mates_change_nothing(seed, length):
    config, variables = small(nested=True)
    random = np.random.default_rng(seed)
    sequence, places = random.integers(0, 6, length), np.sort(random.choice(48, length, replace=False))
    scattered = random.integers(0, 7, (3, 48)).astype(np.int32)
    scattered[1], scattered[1, places] = PAD, sequence
    alone = forward(module(config), variables, padded([sequence, sequence[:0], sequence[:0]], 48))
    among = forward(module(config), variables, scattered)
    assert len(alone.layers) == 6
    for first, second in zip(
        *(jax.tree.leaves((o.logits, o.layers, o.routing)) for o in (alone, among)), strict=True
    ):
        np.testing.assert_allclose(np.asarray(second)[1, places], np.asarray(first)[0, :length], atol=1e-5)


def with_router(variables, sign):
    """Keys equal to the queries, or opposite: then a run of one base has no boundary, or only boundaries."""
    variables = jax.tree.map(lambda x: x, variables)
    variables["params"]["backbone"]["router"]["key"]["kernel"] *= sign
    return variables


@pytest.mark.slow
def test_every_capacity_gives_the_result_of_the_largest(monkeypatch):
    config, variables = small()
    monkeypatch.setattr(packing, "ALIGNMENT", 1)
    monkeypatch.setattr(packing, "MIN_SAVED_SLOTS", 1)
    labels = np.random.default_rng(0).integers(0, 4, (2, 40))
    # With opposite keys, every base of a homopolymer is a boundary.
    batches = {count: padded([np.zeros(count // 2, int)] * 2, 40) for count in (24, 26, 40, 42, 80)}

    def results(buckets):
        monkeypatch.setattr(packing, "BUCKETS", buckets)
        run = jax.jit(functools.partial(loss_and_gradients, module(config), with_router(variables, -1)))
        return {count: run(ids, labels=labels) for count, ids in batches.items()}

    largest, bucketed = results({}), results({1.2: 0, 2.0: 0})
    assert packing.capacities(80, 4, 1) == [24, 40, 80]
    for count in batches:
        assert bucketed[count][0][1].statistics["boundaries.0"] == count
        chex.assert_trees_all_close(bucketed[count], largest[count], atol=1e-6, rtol=1e-4)


def test_repeatable_spreading_has_the_gradient_of_plain_spreading():
    random = np.random.default_rng(0)
    segment_ids = jnp.where(jnp.arange(50)[None] < jnp.array([[50], [31]]), 0, -1)
    boundaries = jnp.asarray(random.random((2, 50)) < 0.1).at[:, 0].set(True) & (segment_ids == 0)
    values, weights = (jnp.asarray(random.standard_normal(s), jnp.float32) for s in [(1, 20, 3), (2, 50, 3)])

    def gradient(spread):
        def total(values):
            return (spread(packing.Packing.of(boundaries, segment_ids, 20), values) * weights).sum()

        return jax.jit(jax.grad(total))(values)

    repeatable = functools.partial(packing.spread_repeatably, backend="xla")
    np.testing.assert_allclose(gradient(repeatable), gradient(packing.Packing.spread), atol=1e-5)


def test_fixed_grid_has_no_router_and_no_ratio_loss():
    config, variables = small(boundaries="fixed")
    output = forward(module(config), variables, padded([np.arange(10) % 4], 12))
    assert "router" not in variables["params"]["backbone"]
    assert module(config).auxiliary_loss(output.statistics) is None
    assert np.flatnonzero(output.routing["boundaries.0"]).tolist() == [0, 4, 8]


def test_nothing_but_padding_is_finite():
    config, variables = small()
    model = module(config)

    def loss(variables):
        output = model.apply(variables, jnp.full((1, 8), PAD))
        return output.logits.sum() + model.auxiliary_loss(output.statistics), model.report(output.statistics)

    chex.assert_tree_all_finite(jax.jit(jax.value_and_grad(loss, has_aux=True))(variables))


@pytest.mark.slow
def test_remat_unrolling_and_vmap_change_nothing():
    config, variables = small(nested=True)
    ids, labels = np.random.default_rng(0).integers(0, 4, (2, 2, 24))
    plain = loss_and_gradients(module(config), variables, ids, labels)
    changed = loss_and_gradients(module(config, remat=True, unroll=True), variables, ids, labels)
    chex.assert_trees_all_close(changed, plain, atol=1e-6, rtol=1e-4)
    mapped = jax.jit(jax.vmap(lambda row: module(config).apply(variables, row[None]).logits[0]))(ids)
    np.testing.assert_allclose(mapped, plain[0][1].logits, atol=1e-5)


def test_flops_are_about_twice_the_parameters_that_a_base_meets():
    config = LDARNetConfig(**presets.read("ldarnet-110m")["model"])
    matmuls = 2 * (110_687_296 - 96_749_984 + 96_749_984 / 4)
    assert 1 < LDARNet(config).flops_per_base(4096, {"compression": 4}) / matmuls < 1.25


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layout": ["m1", "M1", "m1"]}, "is no stage"),
        ({"layout": ["x1", ["M1"], "m1"]}, "is no stack"),
        ({"widths": [16]}, "widths needs 2 entries"),
        ({"widths": [32, 16]}, "must not shrink"),
        ({"attention_heads": [3, 2]}, r"attention_heads\[0\] must divide"),
        ({"feed_forward_widths": [0, 0]}, "capital letters"),
        ({"state_sise": 8}, "did you mean 'state_size'"),
    ],
)
def test_a_bad_config_names_its_fault(change, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        LDARNetConfig(**SMALL | change)


def test_config_survives_json():
    config = LDARNetConfig(**NESTED)
    assert LDARNetConfig(**json.loads(config.model_dump_json())) == config
