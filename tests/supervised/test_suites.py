"""The probe, and whole suites."""

import csv
import json
from pathlib import Path

import filelock
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxdna
from jaxdna import UserError
from jaxdna.data.datasets import open_dataset
from jaxdna.tasks.kmer_baseline import kmer_baseline
from jaxdna_train.benchmarking.suites import SUITES
from jaxdna_train.finetuning import fitting
from tests.api.samples import transparent
from tests.supervised.samples import QUICK, QUICK_OPTIONS, gc_examples, write_csv
from tests.supervised.test_datasets import as_class_folders, as_fasta


def test_the_probe_is_logistic_regression_on_mean_embeddings(jaxdna_command, model, saved, dataset):
    report = json.loads(jaxdna_command("probe", saved, dataset, "--json", "--draws=20")[1])
    (train, labels), (test, truth) = gc_examples(96, 0), gc_examples(32, 2)
    plain = make_pipeline(StandardScaler(), LogisticRegression(C=report["c"])).fit(model.embed(train), labels)
    expected = log_loss(truth, plain.predict_proba(model.embed(test)))
    assert report["test"]["cross_entropy"] == pytest.approx(expected, rel=1e-2)
    assert report["intervals"]["mcc"][0] <= report["test"]["mcc"] <= report["intervals"]["mcc"][1]


def test_the_probes_layer_and_limits(messages):
    sequences = gc_examples(100)[0]
    data = {"train": (sequences, [np.mean(["ACGT".index(base) for base in text]) for text in sequences])}
    assert jaxdna.probe(transparent(), data, layer=1, draws=5)["test"]["r2"] > 0.999
    cut = jaxdna.probe(transparent(), data, max_rows=50, max_bases=8, draws=0)
    assert (cut["rows_used"], cut["sequences_cut"]) == (50, 70) and cut["test"]["r2"] < 0.9
    assert "only the first 8 bases of 70" in messages.text
    with pytest.raises(UserError, match="no layer 5"):
        jaxdna.probe(transparent(), data, layer=5)


@pytest.fixture
def gue(tmp_path):
    for task, splits in {"tf/0": 3, "tf/3": 3, "virus/covid": 3, "EMP/H3": 2}.items():
        for seed, (split, count) in enumerate([("test", 32), ("dev", 32), ("train", 96)][:splits]):
            write_csv(tmp_path / "GUE" / task / f"{split}.csv", *gc_examples(count, seed))
    return tmp_path / "GUE"


def test_processes_share_a_folder_and_nothing_is_repeated(jaxdna_command, model, saved, gue, monkeypatch):
    fit, runs = fitting.Run.fit, []
    monkeypatch.setattr(fitting.Run, "fit", lambda run, *rest: runs.append(run.seed) or fit(run, *rest))
    first = jaxdna.benchmark(model, "gue", gue, "benchmark-gue", tasks="tf/0", seeds=1, **QUICK)
    assert first["mean"]["DNABERT-2"] == 0.720 and first["tasks"]["EMP/H3"]["note"] == "no train split"

    Path("benchmark-gue/tasks/tf/3").mkdir()
    with filelock.FileLock("benchmark-gue/tasks/tf/3/.lock"):
        status, out, _ = jaxdna_command("benchmark", saved, "gue", gue, "--task=tf", *QUICK_OPTIONS)
    assert status == 0 and "running elsewhere" in out and runs == [0, 1, 2]

    result = jaxdna.benchmark(model, "gue", gue, "benchmark-gue", tasks=["covid", "3"], seeds=1, **QUICK)
    rows = {
        row["task"]: row
        for row in csv.DictReader(Path(result["out"]).read_text().splitlines(), delimiter="\t")
    }
    assert [(task, row["metric"], row["runs"]) for task, row in rows.items()] == [
        ("tf/0", "mcc", "3"), ("tf/3", "mcc", "1"), ("EMP/H3", "mcc", ""), ("virus/covid", "f1", "1"),
        ("mean", "", "")
    ]  # fmt: skip
    assert float(rows["mean"]["score"]) > 0.9 and float(rows["tf/0"]["kmer"]) > 0.8
    assert (rows["tf/0"]["NT-2.5B"], rows["mean"]["NT-2.5B"], rows["mean"]["note"]) == (
        "0.666",
        "",
        "3 of the 28 tasks",
    )
    with pytest.raises(UserError, match="its lora is 0, not 2"):
        jaxdna.benchmark(model, "gue", gue, "benchmark-gue", lora=2, **QUICK)
    with pytest.raises(UserError, match="no task 'tf/9'"):
        jaxdna.benchmark(model, "gue", gue, tasks="tf/9")


def test_genomic_benchmarks_by_five_folds_or_by_probe(model, tmp_path):
    for seed, split in enumerate(("train", "test")):
        as_class_folders(tmp_path / "demo_human_or_worm", split, *gc_examples(60, seed))
    for settings, runs in [(QUICK, 5), ({"method": "probe"}, 1)]:
        row = jaxdna.benchmark(model, "genomic-benchmarks", tmp_path, **settings)["tasks"][
            "demo_human_or_worm"
        ]
        assert (row["metric"], row["runs"], row["HybridMoE-probe"]) == ("accuracy", runs, 0.941)
        assert row["score"] > 0.9


def test_the_two_editions_are_never_mixed(model, tmp_path):
    for task, rows in {"enhancers": 400, "promoter_all": 30}.items():
        (tmp_path / task).mkdir()
        as_fasta(tmp_path / task, "train", *gc_examples(60))
        as_fasta(tmp_path / task, "test", *gc_examples(rows, 1))
    rows = jaxdna.benchmark(model, "nt", tmp_path, method="probe")["tasks"]
    assert (rows["enhancers"]["LDARNet-110M"], rows["promoter_all"]["LDARNet-110M"]) == (0.543, None)
    with pytest.raises(UserError, match="enhancers is one of the original"):
        jaxdna.benchmark(model, "nt-revised", tmp_path, tasks="enhancers", method="probe")
    (tmp_path / "H2AFZ").mkdir()
    with pytest.raises(UserError, match="H2AFZ is one of the revised"):
        jaxdna.benchmark(model, "nt", tmp_path)


def test_each_suite_has_all_its_tasks():
    sizes = {name: len(suite.published) for name, suite in SUITES.items()}
    assert sizes == {"gue": 28, "genomic-benchmarks": 9, "nt": 18, "nt-revised": 18}


def test_the_baseline_on_real_promoters(real_data):
    (dataset,) = open_dataset(real_data / "gue/prom/prom_core_tata")
    assert kmer_baseline(dataset, "mcc").scores["test"]["mcc"] == pytest.approx(0.498, abs=0.015)
