"""The PyTorch models, against the golden outputs and against JAX."""

import json

import numpy as np
import pytest
import torch

from jaxdna import presets
from jaxdna.checkpoints import load_model
from jaxdna.checkpoints.exporting import ExportOptions, export_model, torch_settings
from jaxdna.checkpoints.variables import abstract_variables, flatten, unflatten
from jaxdna.models import architecture as jax_class
from jaxdna.tasks.verify import compare, sample_ids, torch_class, torch_model
from tests.api.samples import ARCHITECTURES, GOLDEN, SAVED

NESTED = {
    "layout": ["T1", ["m1", ["t1"], "t1"], "t1"],
    "widths": [8, 8, 12],
    "feed_forward_widths": [3, 0, 0],
    "attention_heads": [2, 2, 2],
    "rotary_widths": [2, 0, 6],
    "attention_radii": [7, None, 3],
    "conv_taps": 3,
}


def variant(architecture, changes):
    """A small model with large random values everywhere, so that no part can go unnoticed."""
    values = json.loads((SAVED / architecture / "model.json").read_text())["config"]
    for key, value in changes.items():
        values[key] = values[key] | value if isinstance(value, dict) else value
    config, random = presets.model_config(values, "here"), np.random.default_rng(0)
    leaves = flatten(abstract_variables(config))
    drawn = {path: random.normal(path.endswith("scale"), 0.3, x.shape) for path, x in leaves.items()}
    return config, unflatten({path: x.astype(np.float32) for path, x in drawn.items()})


def ids_for(config):
    return torch.from_numpy(sample_ids(jax_class(config.architecture).tokenizer)).long()


@pytest.mark.parametrize("architecture", ["ldarnet", "hybridmoe"])
def test_golden_logits_loss_and_gradients(sample, architecture):
    model, expected = (
        torch_model(*sample(architecture)),
        dict(np.load(GOLDEN / architecture / "expected.npz")),
    )
    rows = [torch.from_numpy(expected[f"{i}/ids"]) for i in range(3)]
    for side in ("left", "right"):
        ids = torch.nn.utils.rnn.pad_sequence(rows, True, model.config.pad_token_id, side)
        output = model(ids, output_hidden_states=True)
        for i, valid in enumerate(ids != model.config.pad_token_id):
            for name, found in (("logits", output.logits), ("hidden", output.hidden_states[-1])):
                np.testing.assert_allclose(found[i, valid].detach(), expected[f"{i}/{name}"], atol=1e-4)
    loss = model(rows[0][None], labels=torch.from_numpy(expected["0/labels"])[None]).loss
    loss.backward()
    np.testing.assert_allclose(loss.item(), expected["0/loss"], rtol=1e-5)
    for name, parameter in model.named_parameters():
        gradient = expected.get(f"0/grad/{name}", 0)
        np.testing.assert_allclose(parameter.grad, gradient, atol=1e-5, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("trinity", {"gate": "sigmoid", "heads": 4, "layers": 2, "rotary_base": 500.0}),
        pytest.param("trinity", {"gate": "tanh", "multi_window": False}, marks=pytest.mark.slow),
        pytest.param(
            "trinity", {"groove_fusion": False, "reverse_complement": False}, marks=pytest.mark.slow
        ),
        pytest.param("ldarnet", NESTED, marks=pytest.mark.slow),
        pytest.param("ldarnet", NESTED | {"boundaries": "fixed", "compression": 3}, marks=pytest.mark.slow),
        pytest.param(
            "hybridmoe",
            {
                "first_dense": 0,
                "attention": {"interleaved": False, "plain_width": 0},
                "experts": {"shared": 0, "per_token": 3, "normalise": False, "scale": 2.5},
            },
            marks=pytest.mark.slow,
        ),
    ],
)
def test_every_switch_carries_over(architecture, changes, tmp_path):
    config, variables = variant(architecture, changes)
    exported = load_model(export_model(tmp_path, config, variables, ExportOptions()))
    assert exported[0] == config
    report = compare(config, variables, torch_model(*exported))
    assert report["passed"], report


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_mask_hides_whatever_lies_under_it(sample, architecture):
    config, variables = sample(architecture)
    model, ids = torch_model(config, variables), ids_for(config)[:1].repeat(3, 1)
    mask = torch.stack([torch.arange(200) >= 123, torch.rand(200) < 0.5, torch.zeros(200, dtype=torch.bool)])
    output = model(ids, mask.long(), output_hidden_states=True)
    assert output.logits.isfinite().all()
    for row in range(2):
        alone = model(ids[row, mask[row]][None], output_hidden_states=True)
        pairs = zip((output.logits, *output.hidden_states), (alone.logits, *alone.hidden_states), strict=True)
        for together, expected in pairs:
            torch.testing.assert_close(together[row, mask[row]], expected[0], atol=1e-4, rtol=1e-4)
    assert model(ids[2:], mask[2:], labels=ids[2:]).loss.isfinite()
    assert model(ids[:1, :1]).logits.shape == (1, 1, model.config.vocab_size)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("autocast", [False, True])
def test_a_new_model_has_gradients_in_bfloat16(sample, architecture, autocast):
    config = sample(architecture)[0]
    model = torch_class(config)(torch_class(config, "AutoConfig")(**torch_settings(config)))
    ids = ids_for(config)[:, 50:90]
    labels = torch.full_like(ids, model.config.output_token_ids[0])
    exact = model(ids, labels=labels).loss
    with torch.autocast("cpu", enabled=autocast):
        loss = (model if autocast else model.bfloat16())(ids, labels=labels).loss
    loss.backward()
    torch.testing.assert_close(loss, exact, atol=0.02, rtol=0)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_torch_compile_traces_it(sample, architecture):
    config, variables = sample(architecture)
    model, ids = torch_model(config, variables), ids_for(config)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model, backend="eager")(ids).logits, model(ids).logits)


def test_inputs_that_would_be_ignored_are_refused(sample):
    model, ids = torch_model(*sample("trinity")), torch.zeros(1, 4, dtype=torch.long)
    with pytest.raises(ValueError, match="does not support position_ids"):
        model(ids, position_ids=ids)
    with pytest.raises(ValueError, match=r"\(1, 4\) and \(1, 3\)"):
        model(ids, ids[:, :3])
