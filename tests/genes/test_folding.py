import jax
import numpy as np
import pytest

import jaxdna
from jaxdna import presets
from jaxdna.errors import UserError
from tests.genes.samples import TINY_MODEL


@pytest.fixture(scope="module")
def model():
    return jaxdna.create(presets.model_config(TINY_MODEL, "here"))


def test_a_folded_row_does_not_depend_on_its_padding(model):
    bases = np.random.default_rng(0).integers(0, 4, 100)
    ids = np.full((3, 104), model.tokenizer.pad_id, np.int32)
    ids[0, :100], ids[1, 4:], ids[2, :100] = bases, bases, np.roll(bases, 1)
    run = jax.jit(model.module.apply, static_argnames="keep_layers")
    padded = jax.device_get(run(model.variables, ids, keep_layers=True))
    alone = np.asarray(run(model.variables, ids[:1, :100]).hidden[0])
    assert padded.hidden.shape == padded.layers["layer.0"].shape == (3, 104, 16)
    np.testing.assert_allclose(padded.hidden[0, :100], alone, atol=1e-4)
    np.testing.assert_allclose(padded.hidden[1, 4:], alone, atol=1e-4)
    assert not np.allclose(padded.hidden[2, :100], alone, atol=0.1)


@pytest.mark.parametrize(
    ("change", "message"), [({"fold": 5}, "must divide"), ({"groove_sizes": [3, 4]}, "must be odd")]
)
def test_sizes_that_cannot_work_are_refused(change, message):
    with pytest.raises(UserError, match=message):
        presets.model_config(TINY_MODEL | change, "here")


@pytest.mark.parametrize("target", ["folder", "file.pt"])
def test_pytorch_export_is_refused(model, tmp_path, target):
    with pytest.raises(UserError, match="fold"):
        model.save_torch(tmp_path / target)
    assert not list(tmp_path.iterdir())
