"""Models trained a little here, used through transformers in a process that cannot import jaxdna or JAX."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest
import torch

import jaxdna
from jaxdna.checkpoints import load_model
from jaxdna.tasks.verify import sample_ids, torch_model
from tests.api.samples import ARCHITECTURES, SAVED

pytestmark = pytest.mark.slow


def train_and_export(architecture, folder):
    model = jaxdna.load(SAVED / architecture, backend="reference", dtype="float32")
    ids = sample_ids(model.tokenizer)
    valid = ids != model.tokenizer.pad_id

    @jax.jit
    def step(params):
        def loss(params):
            output = model.module.apply(model.variables | {"params": params}, ids, keep_layers=True)
            return optax.softmax_cross_entropy_with_integer_labels(output.logits, ids).mean(
                where=valid
            ), output

        gradients, output = jax.grad(loss, has_aux=True)(params)
        return jax.tree.map(lambda x, gradient: x - 0.02 * gradient, params, gradients), output

    for _ in range(10):
        model.variables["params"], _ = step(model.variables["params"])
    output = jax.device_get(step(model.variables["params"])[1])
    model.save_torch(folder)
    results = {"logits": output.logits, "hidden": output.hidden, **output.layers}
    texts = [model.tokenizer.decode(row) for row in ids]
    np.savez(folder / "expected.npz", texts=texts, **{name: x[valid] for name, x in results.items()})


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for architecture in ARCHITECTURES:
        train_and_export(architecture, folder / architecture)
    return folder


@pytest.mark.parametrize("transformers", ["installed", "other"])
def test_loading_training_and_saving_in_transformers(exports, tmp_path, transformers):
    environment = os.environ | {"HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1"}
    if transformers == "other":
        if "JAXDNA_OTHER_TRANSFORMERS" not in environment:
            pytest.skip("point JAXDNA_OTHER_TRANSFORMERS at a folder that holds another major version")
        environment["PYTHONPATH"] = environment["JAXDNA_OTHER_TRANSFORMERS"]
    shutil.copytree(exports, tmp_path, dirs_exist_ok=True)
    command = [sys.executable, Path(__file__).with_name("colleague.py"), *ARCHITECTURES]
    subprocess.run(command, check=True, cwd=tmp_path, env=environment)

    for architecture in ARCHITECTURES:
        config, variables = load_model(exports / architecture)
        saved_config, saved_variables = load_model(tmp_path / f"{architecture}-saved")
        assert saved_config == config
        chex.assert_trees_all_equal(saved_variables, variables, strict=True)

        trained = tmp_path / f"{architecture}-trained"
        model = jaxdna.load(trained)
        ids = torch.from_numpy(model.tokenizer.encode("AAAAAGAAAAAA"))[None]
        logits = torch_model(config, model.variables)(ids).logits[0].detach()
        np.testing.assert_allclose(logits, np.load(trained / "logits.npy"), atol=1e-5)
