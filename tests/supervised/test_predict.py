import csv
import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import jaxdna
from jaxdna import UserError
from jaxdna.models.head import Head, HeadConfig
from tests.api.samples import dna, reverse_complement, transparent
from tests.supervised.samples import gc_examples


def with_identity_head(width, **settings):
    """Its outputs are the transparent model's pooled states, of which the first is the id."""
    config = HeadConfig(labels=tuple("abcdef"[:width]), **settings)
    params = {"kernel": np.eye(width, dtype=np.float32), "bias": np.zeros(width, np.float32)}
    return dataclasses.replace(transparent(), head=Head(config, params))


def test_a_long_sequence_is_pooled_over_all_its_bases():
    model, sequences = with_identity_head(6, task="regression", pool="both"), ["A" * 500 + "T", dna(9)]
    expected = np.hstack([model.embed(sequences), model.embed(sequences, pool="max")])
    np.testing.assert_allclose(model.predict(sequences), expected, rtol=1e-6)
    np.testing.assert_allclose(model.predict(sequences)[0, [0, 3]], [3 / 501, 3], rtol=1e-6)
    assert model.predict([]).shape == (0, 6)


def test_both_strands_give_one_answer():
    model, sequence = with_identity_head(3, task="regression", strand="both", pool="max"), "AACCAAC"
    np.testing.assert_array_equal(*model.predict([sequence, reverse_complement(sequence)]))
    assert model.predict(sequence)[0, 0] == (1 + 3) / 2


def test_groups_of_a_per_base_head_are_softmaxes_and_sigmoids():
    model, sequence = with_identity_head(3, task="per-base", groups=(1, 2)), dna(150)
    (outputs,) = model.predict(sequence)
    np.testing.assert_allclose(outputs[:, 0], 1 / (1 + np.exp(-model.tokenizer.encode(sequence))), rtol=1e-6)
    np.testing.assert_allclose(outputs[:, 1:].sum(1), 1, rtol=1e-5)


def test_a_row_for_each_base(tmp_path):
    model = with_identity_head(3, task="per-base")
    jaxdna.predict(model, {"x": dna(150), "=y": "AC"}, out=tmp_path / "p.csv")
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert [(row["id"], int(row["position"])) for row in rows] == [
        *(("x", i + 1) for i in range(150)),
        ("'=y", 1),
        ("'=y", 2),
    ]
    np.testing.assert_allclose(
        [float(row["p_b"]) for row in rows[:150]], model.predict(dna(150))[0][:, 1], rtol=1e-5
    )


def test_bases_in_place_of_a_path_are_named_as_such(tuned):
    with pytest.raises(UserError, match="is a sequence, where a file's path belongs"):
        jaxdna.predict(tuned.model, [dna(500)])


def test_the_command(jaxdna_command, tuned, saved, dataset):
    folder, (sequences, labels) = tuned.report["model"], gc_examples(32, 2)
    status, out, _ = jaxdna_command("predict", folder, dataset / "test.csv")
    rows = list(csv.DictReader(out.splitlines(), delimiter="\t"))
    assert status == 0 and [row["prediction"] for row in rows] == labels
    np.testing.assert_allclose(
        [float(row["p_rich"]) for row in rows], tuned.model.predict(sequences)[:, 1], rtol=1e-5
    )
    assert jaxdna_command("predict", folder, dataset / "test.csv", "--out=p.tsv")[0] == 0
    assert Path("p.tsv").read_text() == out
    assert (
        json.loads(jaxdna_command("predict", folder, dataset / "test.csv", "--json")[1])["predictions"]
        == labels
    )
    assert "no head" in jaxdna_command("predict", saved, dataset / "test.csv")[2]
    assert (
        "one of the inputs"
        in jaxdna_command("predict", folder, dataset / "test.csv", "--out", dataset / "test.csv")[2]
    )


def test_the_folders_version_shows_what_it_holds(model, tuned, tmp_path):
    def version():
        return json.loads((tmp_path / "model.json").read_text())["version"]

    tuned.model.save(tmp_path)
    assert version() == 2
    manifest = tmp_path / "model.json"
    manifest.write_text(manifest.read_text().replace('"poor",', '"poor", "extra",'))
    with pytest.raises(UserError, match="the head's kernel is"):
        jaxdna.load(tmp_path)
    model.save(tmp_path)
    assert version() == 1 and jaxdna.load(tmp_path).head is None
    model.save(tmp_path, dtype="float16")
    found, kernel = (x.variables["params"]["outer"]["kernel"] for x in (jaxdna.load(tmp_path), model))
    np.testing.assert_array_equal(found, np.float32(np.float16(kernel)), strict=True)
    assert version() == 2
