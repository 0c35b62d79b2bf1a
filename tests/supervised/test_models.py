"""Fine-tuning the three real architectures, and on several devices."""

import chex
import jax
import numpy as np
import pytest

import jaxdna
from jaxdna.checkpoints.variables import flatten
from tests.api.samples import SAVED
from tests.parallel.devices import on_devices
from tests.supervised.samples import QUICK, gc_examples

DATA = {"train": gc_examples(96, 0), "dev": gc_examples(32, 1), "test": gc_examples(32, 2)}


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["ldarnet", "trinity"])
def test_lora_learns_and_changes_only_projections(tmp_path, architecture):
    model = jaxdna.load(SAVED / architecture)
    tuned, report = jaxdna.finetune(model, DATA, tmp_path, **QUICK, lora=2, mask_weight=0.1)
    assert report["test"]["auroc"] > 0.95
    sequences = DATA["test"][0]
    np.testing.assert_array_equal(jaxdna.load(tmp_path).predict(sequences), tuned.predict(sequences))
    before, after = flatten(model.variables), flatten(tuned.variables)
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert {name.rpartition("/")[2] for name in changed} <= {"kernel", "gate_up", "down"}
    assert changed and not any("router" in name for name in changed)


@pytest.mark.slow
@on_devices(8)
def test_the_mesh_changes_no_result():
    model, settings = jaxdna.load(SAVED / "hybridmoe"), {"steps": 3, "evaluations": 1, "batch": 12, "lora": 2}
    one, many = (
        jaxdna.finetune(
            model, DATA, mesh=dict(zip(("data", "fsdp", "expert"), shape, strict=True)), **settings
        )[0]
        for shape in ((1, 1, 1), (2, 2, 2))
    )
    experts = [x.variables["params"]["sparse"]["experts"]["gate_up"] for x in (model, many)]
    assert not np.array_equal(*experts)
    chex.assert_trees_all_equal(model.variables["router"], many.variables["router"])
    for a, b in zip(*(jax.tree.leaves((x.variables, x.head.params)) for x in (one, many)), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5)
