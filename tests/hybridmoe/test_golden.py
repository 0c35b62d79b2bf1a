"""HybridMoE against transformers' DeepSeek-V3 layers, whose outputs are stored in tests/golden."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdna.checkpoints.hybridmoe import name_table
from jaxdna.layers.execution import Execution
from jaxdna.models.hybridmoe import HybridMoE
from jaxdna.tasks.masked_bases import masked_base_sums
from jaxdna_train.objective import Totals, total_loss

PAD = HybridMoE.tokenizer.pad_id
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def expected(golden_folder):
    with np.load(golden_folder / "expected.npz") as arrays:
        return dict(arrays)


def run(golden_model, ids, labels, **execution):
    """The output, the loss and its gradients under their PyTorch names."""
    config, variables = golden_model
    module = HybridMoE(config, Execution(dtype="float32", **execution))

    def loss(params):
        output = module.apply({**variables, "params": params}, ids, keep_layers=True)
        sums = masked_base_sums(output.logits, ids, labels, module.tokenizer)
        return total_loss(module, Totals(sums, output.statistics)), output

    ids, labels = jnp.asarray(ids, jnp.int32), jnp.asarray(labels, jnp.int32)
    (value, output), gradients = jax.jit(jax.value_and_grad(loss, has_aux=True))(variables["params"])
    return jax.device_get(output), value, name_table(config).to_torch({"params": gradients})


def assert_row_matches(output, row, where, expected, sequence):
    np.testing.assert_allclose(output.logits[row, where], expected[f"{sequence}/logits"], atol=1e-4, rtol=0)
    np.testing.assert_allclose(output.hidden[row, where], expected[f"{sequence}/hidden"], atol=1e-4, rtol=0)
    assert list(output.routing) == ["layer.1", "layer.2"]
    for layer, chosen in output.routing.items():
        theirs = expected[f"{sequence}/experts/{layer}"]
        np.testing.assert_array_equal(np.sort(chosen[row, where]), np.sort(theirs))


def assert_gradients_match(loss, gradients, expected):
    np.testing.assert_allclose(loss, expected["0/loss"], rtol=1e-5)
    theirs = {key.removeprefix("0/grad/"): value for key, value in expected.items() if "/grad/" in key}
    assert len(theirs) > 100
    for name, gradient in gradients.items():
        # PyTorch has no gradient for an expert that got no token.
        wanted = theirs.pop(name, np.zeros_like(gradient))
        assert np.linalg.norm(gradient - wanted) <= 1e-3 * np.linalg.norm(wanted), name
    assert not theirs


def test_the_tokenizer_gives_the_golden_ids(golden_folder, expected):
    for number, text in enumerate(json.loads((golden_folder / "sequences.json").read_text())):
        np.testing.assert_array_equal(HybridMoE.tokenizer.encode(text), expected[f"{number}/ids"])


@pytest.mark.parametrize("backend", [slow("reference"), "xla", slow("triton")])
def test_a_sequence_alone(golden_model, expected, backend):
    output, loss, gradients = run(
        golden_model, expected["0/ids"][None], expected["0/labels"][None], backend=backend, remat=True
    )
    assert_row_matches(output, 0, slice(None), expected, 0)
    assert_gradients_match(loss, gradients, expected)
    for layer in range(4):
        np.testing.assert_allclose(
            output.layers[f"layer.{layer}"][0], expected[f"0/layer.{layer}"], atol=1e-4
        )


@pytest.mark.parametrize("backend", [slow("reference"), "xla", "triton"])
def test_sequences_padded_on_the_right_the_left_and_within(golden_model, expected, backend):
    length = 157
    places = [np.arange(150), np.arange(length - 64, length), 3 + 5 * np.arange(23)]
    ids, labels = np.full((4, length), PAD), np.full((4, length), -100)
    for row, where in enumerate(places):
        ids[row, where] = expected[f"{row}/ids"]
    labels[0, places[0]] = expected["0/labels"]

    output, loss, gradients = run(golden_model, ids, labels, backend=backend)

    for row, where in enumerate(places):
        assert_row_matches(output, row, where, expected, row)
    assert_gradients_match(loss, gradients, expected)
    assert np.isfinite(output.logits).all()
    assert (output.routing["layer.1"][ids == PAD] == -1).all()
    for counts, layer in zip(output.statistics["expert_tokens"], output.routing, strict=True):
        theirs = np.concatenate([expected[f"{row}/experts/{layer}"] for row in range(3)])
        np.testing.assert_array_equal(counts, np.bincount(theirs.ravel(), minlength=12))
