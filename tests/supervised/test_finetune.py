import dataclasses
import json
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, matthews_corrcoef

import jaxdna
from jaxdna import UserError
from jaxdna.data.datasets import open_dataset
from jaxdna.data.masking import IGNORED
from jaxdna_train.finetuning import fitting
from jaxdna_train.finetuning.batches import batches, padded_lengths, training_rows, usual_mask_rate
from jaxdna_train.finetuning.config import FinetuneConfig
from tests.api.samples import dna, reverse_complement
from tests.supervised.samples import QUICK, QUICK_OPTIONS, gc_examples

TEST = gc_examples(32, 2)


def history(folder, run="seed-0"):
    return json.loads((Path(folder) / "runs" / f"{run}.json").read_text())["history"]


def test_the_saved_model_predicts_what_the_report_scored(tuned):
    reloaded = jaxdna.load(Path(tuned.report["model"]).parent)
    outputs = reloaded.predict(TEST[0])
    np.testing.assert_array_equal(outputs, tuned.model.predict(TEST[0]))
    called = np.array(reloaded.head.config.labels)[outputs.argmax(1)]
    assert tuned.report["test"]["mcc"] == matthews_corrcoef(TEST[1], called) > 0.9
    assert tuned.report["test"]["cross_entropy"] == pytest.approx(log_loss(TEST[1], outputs), rel=1e-4)
    assert reloaded.embed(TEST[0]).shape == (32, 8)


def test_test_labels_change_nothing_and_the_given_model_stays(model, tuned):
    before = jax.tree.map(np.array, model.variables)
    data = {"train": gc_examples(96, 0), "dev": gc_examples(32, 1), "test": (TEST[0], TEST[1][::-1])}
    other, report = jaxdna.finetune(model, data, **QUICK)
    chex.assert_trees_all_equal(other.variables, tuned.model.variables)
    chex.assert_trees_all_equal(model.variables, before)
    assert report["test"]["mcc"] == -tuned.report["test"]["mcc"]


def test_a_run_stops_early_and_keeps_its_best_weights(model, tmp_path):
    sequences, labels = gc_examples(32, 1)
    data = {"train": gc_examples(96, 0), "dev": (sequences, labels[::-1])}
    settings = QUICK | {"evaluations": 20, "patience": 2, "metric": "cross_entropy"}
    best, report = jaxdna.finetune(model, data, tmp_path, **settings)
    losses = [entry["dev"]["cross_entropy"] for entry in history(tmp_path)]
    assert len(losses) == np.argmin(losses) + 3 < 20 and "test" not in report
    assert log_loss(labels[::-1], best.predict(sequences)) == pytest.approx(min(losses), rel=1e-5)


def test_seeds_and_folds_share_one_step_and_a_stopped_job_keeps_its_runs(
    model, dataset, tmp_path, monkeypatch
):
    settings, fit, started = QUICK | {"seeds": 2, "folds": 2}, fitting.Run.fit, []
    whole = jaxdna.finetune(model, dataset, **settings)

    def stopping(run, name, progress):
        started.append(name)
        if len(started) == 3:
            raise KeyboardInterrupt
        result = fit(run, name, progress)
        assert run.trainer.step(1)._cache_size() == 1
        return result

    fitting.shared_trainer.cache_clear()
    monkeypatch.setattr(fitting.Run, "fit", stopping)
    with pytest.raises(KeyboardInterrupt):
        jaxdna.finetune(model, dataset, tmp_path, **settings)
    for _ in range(2):
        resumed = jaxdna.finetune(model, dataset, tmp_path, **settings)
        assert len(started) == 5 and fitting.shared_trainer.cache_info().misses == 1
        assert resumed.report["spread"] == whole.report["spread"]
        chex.assert_trees_all_equal(resumed.model.head.params, whole.model.head.params)
    assert whole.report["spread"]["test"]["cross_entropy"]["std"] > 0
    assert not list((tmp_path / "runs").glob("*/model.json"))
    with pytest.raises(UserError, match="its steps is 60, not 61"):
        jaxdna.finetune(model, dataset, tmp_path, **settings | {"steps": 61})


def test_measurements_come_back_in_their_own_units(model):
    sequences = gc_examples(200)[0]
    values = np.array([[5000 + 100 * text.count("G"), text.count("A") / 1000] for text in sequences])
    given = np.where(np.arange(200)[:, None] % 9 == [0, 1], np.nan, values)
    tuned, report = jaxdna.finetune(model, {"train": (sequences, given)}, **QUICK | {"steps": 300})
    assert report["task"] == "regression" and report["test"]["r2"] > 0.6
    assert (abs(tuned.predict(sequences) - values).mean(0) < 0.5 * values.std(0)).all()


def test_several_labels_with_lora_micro_batches_and_the_masked_loss(model):
    sequences, kinds = gc_examples(120)
    labels = [[kind, "any"] for kind in kinds]
    settings = QUICK | {"lora": 1, "mask_weight": 0.5, "mask_rate": 0.1, "dropout": 0.2}
    tuned, report = jaxdna.finetune(model, {"train": (sequences, labels)}, **settings)
    assert report["task"] == "multilabel" and report["test"]["auprc"] > 0.95
    change = jax.tree.map(np.subtract, tuned.variables["params"], model.variables["params"])
    assert np.linalg.matrix_rank(change["outer"].pop("kernel"), tol=1e-5) == 1
    assert not any(leaf.any() for leaf in jax.tree.leaves(change))
    split = jaxdna.finetune(model, {"train": (sequences, labels)}, **settings, micro_batch=5).model
    np.testing.assert_allclose(split.predict(sequences), tuned.predict(sequences), atol=1e-3)


def test_labels_of_bases_in_sequences_longer_than_the_context(model):
    sequences = [dna(length) for length in range(20, 100)]
    labels = [text.translate(str.maketrans("ACGT", "wssw")) for text in sequences]
    settings = QUICK | {"reverse_complement": True, "steps": 120, "mask_rate": 0}
    tuned, report = jaxdna.finetune(model, {"train": (sequences, labels)}, **settings)
    assert report["task"] == "per-base" and report["test"]["mcc"] > 0.9
    found = jaxdna.predict(tuned, {"x": dna(201)})
    truth = dna(201).translate(str.maketrans("ACGT", "wssw"))
    assert np.mean(np.array(found["predictions"][0]) == list(truth)) > 0.93


def test_a_long_sequence_trains_whole(model):
    heads, labels = gc_examples(120, length=24)
    sequences = [dna(40) + tail for tail in heads]
    tuned, report = jaxdna.finetune(model, {"train": (sequences, labels)}, **QUICK)
    assert report["test"]["auroc"] > 0.95 and (tuned.config.context, model.config.context) == (64, 32)
    with pytest.raises(UserError, match=r"200,000 bases.*at most 131,072"):
        jaxdna.finetune(model, {"train": (["A" * 200_000, "C"], [0, 1]), "dev": (["A"], [0])})


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=60))
def test_few_padded_lengths_hold_every_sequence(lengths):
    stops = padded_lengths(lengths)
    assert len(stops) <= 4 and 0 <= stops[-1] - max(lengths) < 8


def test_padding_follows_the_lengths():
    assert padded_lengths([70] * 99 + [65]) == [72]
    assert padded_lengths([100] * 500 + [1000] * 100 + [20_000]) == [104, 1000, 20_000]


def test_an_epoch_holds_each_label_of_a_base_once_and_on_its_base(model):
    sequences = [dna(length) for length in (70, 31, 100, 32)]
    pair = sequences, [text.translate(str.maketrans("ACGT", "0110")) for text in sequences]
    rows = training_rows(open_dataset({"train": pair, "dev": pair})[0].train, "per-base", 32)
    config = FinetuneConfig(batch=len(rows), reverse_complement=True, mask_rate=0)
    batch = next(batches(model.module, rows, [32], config, np.random.default_rng(0)))
    known = batch["targets"] != IGNORED
    np.testing.assert_array_equal(batch["targets"][known], np.isin(batch["ids"][known], [1, 2]))
    assert known.sum() == 233
    texts = set(map(model.tokenizer.decode, batch["ids"]))
    turned = texts - set(rows.sequences)
    assert turned and set(map(reverse_complement, turned)) <= set(rows.sequences)


def test_mutants_of_one_sequence_are_not_masked():
    wild = dna(60)
    assert usual_mask_rate([wild[:i] + "A" + wild[i + 1 :] for i in range(60)] + [wild[1:]]) == 0
    assert usual_mask_rate(TEST[0]) == usual_mask_rate([dna(length) for length in range(5, 50)]) == 0.15


def test_the_budget_follows_the_data_between_a_floor_and_a_cap():
    config = FinetuneConfig(batch=10, budget_epochs=4, min_steps=50, max_steps=500)
    assert [config.total_steps(rows, 10**6) for rows in (5, 1000, 2000, 10**4)] == [50, 400, 500, 2000]
    assert FinetuneConfig(batch=10, epochs=3).total_steps(20, 10**6) == 6
    assert [FinetuneConfig().total_steps(6400, size) for size in (60_000, 10**6)] == [1000, 3000]


def test_the_authors_recipe_evaluates_each_epoch_and_halves_the_rate_on_a_plateau(model, tmp_path):
    sequences, labels = gc_examples(32, 1)
    data = {"train": gc_examples(128, 0), "dev": (sequences, labels[::-1])}
    jaxdna.finetune(model, data, tmp_path, recipe="ldarnet", learning_rate=0.01, metric="cross_entropy")
    assert [(entry["step"], round(entry["learning_rate"], 4)) for entry in history(tmp_path)] == [
        (2, 0.01), (4, 0.01), (6, 0.01), (8, 0.01), (10, 0.005), (12, 0.005)
    ]  # fmt: skip


def test_a_job_that_failed_can_be_corrected_in_its_folder(model, dataset, tmp_path):
    broken = dataclasses.replace(model, variables=jax.tree.map(lambda x: x * np.nan, model.variables))
    with pytest.raises(UserError, match="not finite at step 20"):
        jaxdna.finetune(broken, dataset, tmp_path, **QUICK)
    assert jaxdna.finetune(model, dataset, tmp_path, **QUICK).report["test"]["mcc"] > 0.9


def test_the_command(jaxdna_command, saved, dataset, tuned):
    status, out, _ = jaxdna_command("finetune", saved, dataset, "--out", "tuned", "--json", *QUICK_OPTIONS)
    assert status == 0 and json.loads(out)["test"] == tuned.report["test"]
    status, out, _ = jaxdna_command("finetune", saved, dataset, "--out", "two", "--seeds=2", *QUICK_OPTIONS)
    assert status == 0 and "test.mcc" in out and "95% [" in out
    for arguments, cause in [
        (["--out", saved], "exists, and is left as it is"),
        (["--out=x", "--set", "dropuot=0"], "did you mean 'dropout'"),
        (["--out=x", "--set", "metric=r2"], "has no metric 'r2'"),
        (["--out=x", "--label=kind"], "no column 'kind'"),
    ]:
        status, _, error = jaxdna_command("finetune", saved, dataset, *arguments)
        assert status == 1 and cause in error and not Path("x").exists()
