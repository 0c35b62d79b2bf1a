"""A head goes to PyTorch, computes the same there, and comes back."""

import chex
import numpy as np
import pytest
import torch

import jaxdna
from jaxdna import UserError
from jaxdna.checkpoints import load_checkpoint
from jaxdna.checkpoints.exporting import ExportOptions
from jaxdna.models.head import Head, HeadConfig
from jaxdna.tasks import convert, verify
from tests.convert.conftest import SOURCES

LABELS = ("no", "yes", "été")
HEADS = {
    "classes": HeadConfig(task="classes", labels=LABELS[:2], pool="both", strand="both"),
    "multilabel": HeadConfig(task="multilabel", labels=LABELS, pool="max"),
    "regression": HeadConfig(task="regression", labels=LABELS[:1]),
    "per-base": HeadConfig(task="per-base", labels=LABELS, groups=(2, 1), strand="both"),
}


def headed(architecture, task):
    model = jaxdna.load(SOURCES[architecture])
    model.head = Head.random(HEADS[task], model.variables)
    model.head.params["bias"] += 0.25
    return model


@pytest.mark.parametrize(
    ("architecture", "task"),
    [("ldarnet", "multilabel"), ("hybridmoe", "regression"), ("trinity", "classes"), ("trinity", "per-base")],
)
def test_a_head_comes_back_from_what_transformers_saves(tmp_path, architecture, task):
    model = headed(architecture, task)
    model.save_torch(tmp_path / "hf")
    verify.exported_model(model.config, tmp_path / "hf", model.head).save_pretrained(tmp_path / "saved")
    for folder in ("hf", "saved"):
        config, variables, head = load_checkpoint(tmp_path / folder)
        assert (config, head.config) == (model.config, model.head.config)
        chex.assert_trees_all_equal((variables, head.params), (model.variables, model.head.params))


@pytest.mark.parametrize(
    ("architecture", "task"),
    [
        ("trinity", "classes"),
        ("trinity", "per-base"),
        pytest.param("ldarnet", "multilabel", marks=pytest.mark.slow),
        pytest.param("hybridmoe", "regression", marks=pytest.mark.slow),
    ],
)
def test_both_frameworks_compute_the_same(tmp_path, architecture, task):
    model = headed(architecture, task)
    model.save(tmp_path / "jax")
    assert convert.to_torch(tmp_path / "jax", tmp_path / "hf", ExportOptions(), verify=True)["verify"][
        "passed"
    ]
    assert convert.to_jax(tmp_path / "hf", tmp_path / "back", verify=True)["verify"]["passed"]
    theirs = verify.torch_model(model.config, model.variables, model.head)
    model.head.params["bias"] += 0.01
    assert not verify.compare(model.config, model.variables, theirs, model.head)["passed"]


def test_the_loss_of_groups_of_classes():
    model = headed("trinity", "per-base")
    theirs = verify.torch_model(model.config, model.variables, model.head)
    labels = torch.tensor([[[0, 1], [1, -100], [1, 1]]])
    output = theirs(torch.tensor([[0, 1, model.tokenizer.pad_id]]), labels=labels)
    p = model.head.outputs(output.logits.detach().numpy())[0]
    assert output.loss.item() == pytest.approx(-np.log(p[0, 0] * p[1, 1]) / 2 - np.log(p[0, 2]), rel=1e-5)


def test_the_authors_file_refuses_a_head(tmp_path):
    with pytest.raises(UserError, match="no place for a head"):
        headed("ldarnet", "classes").save_torch(tmp_path / "model.pt")
