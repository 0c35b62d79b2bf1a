import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdna
from jaxdna.tasks.logits import LONGEST_PASS
from tests.api.samples import ARCHITECTURES, SAVED, dna, transparent


def test_importing_the_package_or_the_command_leaves_jax_out():
    code = "import sys, jaxdna.cli; print({'jax', 'numpy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_create_depends_only_on_the_seed(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text(
        "model: {architecture: trinity, layers: 1, width: 8, heads: 1, feed_forward_width: 8,\n"
        "  multi_window: false, groove_fusion: false, reverse_complement: false}"
    )
    model = jaxdna.create(file, seed=1, dtype=jnp.bfloat16, backend="xla")
    assert (model.module.execution.dtype, model.module.execution.backend) == ("bfloat16", "xla")
    chex.assert_trees_all_equal(model.variables, jaxdna.create(model.config, seed=1).variables)
    with pytest.raises(AssertionError):
        chex.assert_trees_all_equal(model.variables, jaxdna.create(model.config, seed=2).variables)


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_embedding_is_the_mean_of_a_lone_unpadded_pass(name):
    model = jaxdna.load(SAVED / name, dtype="float32")
    sequences = [dna(5), dna(37), dna(64)]
    ids = model.tokenizer.encode(sequences[1])[None]
    alone = jax.jit(lambda v: model.module.apply(v, ids, keep_layers=True))(model.variables)
    np.testing.assert_allclose(model.embed(sequences)[1], alone.hidden[0].mean(0), atol=1e-5)
    last = alone.layers[f"layer.{len(alone.layers) - 1}"][0]
    np.testing.assert_allclose(model.embed(sequences, layer=-1, pool="none")[1], last, atol=1e-5)


def test_logits_keep_the_order_and_each_length():
    model = transparent()
    sequences = ["ACG<mask>T", dna(200), "c", "ugca"]
    for sequence, logits in zip(sequences, model.logits(sequences), strict=True):
        ids = model.tokenizer.encode(sequence)
        assert logits.shape == (len(ids), 7) and logits.dtype == np.float32
        np.testing.assert_array_equal(logits.argmax(-1)[1:], ids[:-1])


def test_logits_refuse_a_sequence_past_the_limit():
    with pytest.raises(jaxdna.UserError, match=r"sequences\[1\] has 131,073 bases.*at most 131,072"):
        transparent().logits(["A", "A" * (LONGEST_PASS + 1)])


@pytest.mark.parametrize("sequences", ["ACGT", ("ACGT",), np.array(["ACGT"]), iter(["acgu\n"])])
def test_any_collection_of_strings_or_a_bare_one_is_accepted(sequences):
    np.testing.assert_array_equal(transparent().embed(sequences), [[1.5, 1.5, 1.5]])


def test_no_sequences_give_no_rows():
    model = transparent()
    assert model.embed([]).shape == (0, 3)
    assert model.logits([]) == model.embed([], pool=None) == []


@pytest.mark.parametrize(
    ("sequences", "options", "message"),
    [
        (["ACGT", ""], {}, r"sequences\[1\] is empty"),
        (["MKVLFE"], {}, "protein"),
        (["ACGT", None], {}, r"sequences\[1\] must be a string"),
        ({"A": "ACGT"}, {}, "not as dict"),
        (b"ACGT", {}, "not as bytes"),
        ("ACGT", {"pool": "sum"}, "pool: .*'mean'.*not 'sum'"),
        ("ACGT", {"strand": "+"}, "strand: "),
        ("ACGT", {"layer": 3}, "no layer 3; choose 0 to 2"),
        ([], {"layer": -4}, "no layer -4"),
    ],
)
def test_mistakes_are_named(sequences, options, message):
    with pytest.raises(jaxdna.UserError, match=message):
        transparent().embed(sequences, **options)


def test_an_unknown_backend_is_refused_before_anything_is_read():
    with pytest.raises(jaxdna.UserError, match=r"backend: .*'xla'.*not 'cuda'"):
        jaxdna.load("absent", backend="cuda")
