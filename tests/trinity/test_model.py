import functools

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
import pytest

from jaxdna import presets
from jaxdna.checkpoints.variables import abstract_variables
from jaxdna.layers.execution import Execution
from jaxdna.models.trinity import TrinityConfig, TrinityDNA
from tests.trinity import plain_numpy

SIZES = {"layers": 2, "width": 32, "heads": 4, "feed_forward_width": 24, "attention_radii": (2, 9)}
CONFIG = TrinityConfig(**SIZES)
MASK, PAD = TrinityDNA.tokenizer.mask_id, TrinityDNA.tokenizer.pad_id
LENGTH = 45
SEQUENCE = np.random.default_rng(0).integers(0, MASK + 1, 31, np.int32)
# Where the sequence lies in each row: padded on the right, on the left, and throughout.
PLACES = [np.arange(31), np.arange(14, 45), np.sort(np.random.default_rng(1).permutation(LENGTH)[:31])]


def padded_batch(sequence):
    """Its last row is padding alone."""
    ids = np.full((len(PLACES) + 1, LENGTH), PAD, np.int32)
    for row, places in enumerate(PLACES):
        ids[row, places] = sequence
    return ids


def random_params(config):
    """Large enough that attention is far from uniform, and with no bias at zero."""
    random = np.random.default_rng(2)
    shapes = abstract_variables(config)["params"]
    return jax.tree.map(lambda x: 0.3 * random.standard_normal(x.shape, np.float32), shapes)


@functools.cache
def compiled(config, backend="xla", dtype="float32"):
    module = TrinityDNA(config, Execution(dtype=dtype, backend=backend))
    return jax.jit(lambda params, ids: module.apply({"params": params}, ids, keep_layers=True))


@pytest.mark.parametrize(
    ("changes", "backend"),
    [
        ({}, "xla"),
        ({}, "triton"),
        ({"groove_fusion": False, "gate": "sigmoid"}, "reference"),
        ({"multi_window": False, "gate": "tanh"}, "reference"),
        ({"reverse_complement": False}, "reference"),
    ],
)
def test_agrees_with_plain_numpy_wherever_the_padding_is(changes, backend):
    config = TrinityConfig(**SIZES | changes)
    params = random_params(config)
    output = jax.device_get(compiled(config, backend)(params, padded_batch(SEQUENCE)))
    logits, hidden, layers = plain_numpy.forward(params, SEQUENCE, config)
    for row, places in enumerate(PLACES):
        np.testing.assert_allclose(output.logits[row, places], logits, atol=1e-4)
        np.testing.assert_allclose(output.hidden[row, places], hidden, atol=1e-4)
        for i, layer in enumerate(layers):
            np.testing.assert_allclose(output.layers[f"layer.{i}"][row, places], layer, atol=1e-4)
    assert np.isfinite(output.logits).all()


@pytest.mark.parametrize(
    ("backend", "remat"), [("xla", True), pytest.param("triton", False, marks=pytest.mark.slow)]
)
def test_gradient_agrees_with_finite_differences_of_plain_numpy(backend, remat):
    module = TrinityDNA(CONFIG, Execution(dtype="float32", backend=backend, remat=remat))
    params, random = random_params(CONFIG), np.random.default_rng(3)
    weights = random.standard_normal((len(SEQUENCE), 7), np.float32)

    def loss(params):
        return jnp.vdot(
            module.apply({"params": params}, padded_batch(SEQUENCE)).logits[2, PLACES[2]], weights
        )

    leaves, structure = jax.tree.flatten(params)
    for i, gradient in enumerate(jax.tree.leaves(jax.device_get(jax.jit(jax.grad(loss))(params)))):
        step = 1e-6 * (np.sign(gradient) + 0.3 * random.standard_normal(gradient.shape))
        moved = (structure.unflatten([*leaves[:i], leaves[i] + s, *leaves[i + 1 :]]) for s in (step, -step))
        above, below = (np.vdot(plain_numpy.forward(p, SEQUENCE, CONFIG)[0], weights) for p in moved)
        assert np.vdot(gradient, step) == pytest.approx((above - below) / 2, rel=1e-3)


@pytest.mark.parametrize("backend", ["xla", "triton"])
def test_a_masked_base_cannot_be_read_from_the_other_strand(backend):
    """Each output must depend on the mask's own embedding alone, never on any base that it may hide."""
    a, t = TrinityDNA.tokenizer.encode("AT")
    clean = TrinityDNA.tokenizer.encode("GCCGGCGCGGCCAGCGGCCGCGCCGGGCGCC")
    corrupted = np.where(clean == a, MASK, clean)
    params, changed = random_params(CONFIG), random_params(CONFIG)
    # The hidden A is the only way in which an A or a T could reach either strand.
    changed["encoder"]["embedding"]["embedding"][[a, t]] += 1

    def logits(params, sequence):
        return np.asarray(compiled(CONFIG, backend)(params, padded_batch(sequence)).logits)

    np.testing.assert_array_equal(logits(params, corrupted), logits(changed, corrupted))
    # The same probe does show a T on the other strand when the A is left visible.
    changed["encoder"]["embedding"]["embedding"][a] = params["encoder"]["embedding"]["embedding"][a]
    assert abs(logits(params, clean) - logits(changed, clean))[0, 12].max() > 1e-2


def test_bfloat16_stays_close_and_keeps_float32_logits():
    params = random_params(CONFIG)
    logits = compiled(CONFIG, "xla", "bfloat16")(params, padded_batch(SEQUENCE)).logits
    exact = plain_numpy.forward(params, SEQUENCE, CONFIG)[0]
    assert logits.dtype == jnp.float32
    assert np.linalg.norm(np.asarray(logits)[0, PLACES[0]] - exact) < 0.03 * np.linalg.norm(exact)


def test_the_strand_gate_starts_orthogonal_and_far_from_the_identity():
    module = TrinityDNA(CONFIG, Execution(backend="reference"))
    gate = np.asarray(
        jax.jit(lambda key: module.init(key, SEQUENCE[None])["params"]["strand_gate"])(jax.random.key(0))
    )
    np.testing.assert_allclose(gate.T @ gate, np.eye(32), atol=5e-3)
    assert abs(np.trace(gate)) < 8


def preset(name):
    return TrinityConfig(**presets.read(name)["model"])


@pytest.mark.parametrize(("name", "count"), [("trinity-6m", 6_304_512), ("trinity-1b", 1_073_977_344)])
def test_preset_sizes(name, count):
    assert sum(x.size for x in jax.tree.leaves(abstract_variables(preset(name)))) == count


def test_flops_follow_the_weights_and_the_windows():
    config = preset("trinity-1b")
    windowed = TrinityDNA(config).flops_per_base(8192, {})
    full = TrinityDNA(config.model_copy(update={"multi_window": False})).flops_per_base(8192, {})
    full_attention = 2 * 24 * 4 * 2048 * 8192
    assert 1 - (full - windowed) / full_attention == pytest.approx(0.265, abs=1e-3)
    assert full - full_attention == pytest.approx(2 * 2 * 24 * (4 * 2048**2 + 3 * 2048 * 4096), rel=3e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"width": 36}, "heads of an even size"), ({"attention_radii": (1, 2, 3)}, "evenly")],
)
def test_sizes_that_do_not_divide_are_refused(changes, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        TrinityConfig(**SIZES | changes)
