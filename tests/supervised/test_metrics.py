"""Metrics against scikit-learn and SciPy, called the plain way."""

import math

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as sk
from sklearn.feature_extraction.text import CountVectorizer

from jaxdna.data.masking import IGNORED
from jaxdna.tasks import metrics
from jaxdna.tasks.kmer_baseline import kmer_counts
from jaxdna.tasks.task_metrics import merit, task_metrics


def guesses(classes, count=200):
    rng = np.random.default_rng(classes)
    truth = rng.choice(classes, count, p=special.softmax(np.arange(classes) / 2))
    return truth, special.softmax(np.eye(classes)[truth] + rng.normal(size=(count, classes)), axis=1)


@pytest.mark.parametrize("classes", [2, 4])
def test_classes(classes):
    truth, p = guesses(classes)
    scores = p[:, 1] if classes == 2 else p
    assert task_metrics("classes", truth, p) == pytest.approx(
        {
            "mcc": sk.matthews_corrcoef(truth, p.argmax(1)),
            "accuracy": sk.accuracy_score(truth, p.argmax(1)),
            "f1": sk.f1_score(truth, p.argmax(1), average="macro"),
            "auroc": sk.roc_auc_score(truth, scores, multi_class="ovr"),
            "auprc": sk.average_precision_score(truth, scores),
            "cross_entropy": sk.log_loss(truth, p),
        }
    )


def test_several_labels():
    rng = np.random.default_rng(0)
    truth = (rng.random((150, 3)) < [0.2, 0.5, 0.7]).astype(float)
    p = special.expit(2 * truth - 1 + rng.normal(size=truth.shape))
    assert task_metrics("multilabel", truth, p) == pytest.approx(
        {
            "mcc": np.mean([sk.matthews_corrcoef(t, q > 0.5) for t, q in zip(truth.T, p.T, strict=True)]),
            "accuracy": 1 - sk.hamming_loss(truth, p > 0.5),
            "f1": sk.f1_score(truth, p > 0.5, average="macro"),
            "auroc": sk.roc_auc_score(truth, p),
            "auprc": sk.average_precision_score(truth, p),
            "cross_entropy": sk.log_loss(truth.ravel(), p.ravel()),
        }
    )


def test_measurements_leave_out_the_missing():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=80)
    found = truth + rng.normal(size=80)
    assert task_metrics(
        "regression", np.append(truth, np.nan)[:, None], np.append(found, 9)[:, None]
    ) == pytest.approx(
        {
            "pearson": np.corrcoef(truth, found)[0, 1],
            "spearman": stats.spearmanr(truth, found).statistic,
            "r2": sk.r2_score(truth, found),
            "rmse": sk.mean_squared_error(truth, found) ** 0.5,
            "mae": sk.mean_absolute_error(truth, found),
        }
    )


def test_unlabelled_bases_count_for_nothing():
    truth, p = guesses(3)
    hidden = np.where(np.arange(len(truth)) < 50, IGNORED, truth)
    assert task_metrics("per-base", hidden, p) == task_metrics("classes", truth[50:], p[50:])


def test_what_is_undefined_is_nan_and_never_chosen():
    scores = metrics.classification(np.ones(5, int), np.full((5, 2), [0.2, 0.8]))
    assert (scores["mcc"], scores["accuracy"]) == (0, 1)
    assert math.isnan(scores["auroc"]) and math.isnan(metrics.spearman([1, 2, 3], [7, 7, 7]))
    assert merit(scores, "auroc") < merit({"auroc": 0.1, "cross_entropy": 9}, "auroc")
    assert merit({"rmse": 1}, "rmse") > merit({"rmse": 2}, "rmse")


def test_spread_is_students():
    values = [0.61, 0.66, 0.64, 0.7]
    interval = stats.ttest_1samp(values, 0).confidence_interval()
    assert metrics.spread(values)["interval"] == pytest.approx(interval)
    assert metrics.spread(values)["std"] == pytest.approx(stats.tstd(values))


def test_kmer_counts_are_scikit_learns():
    rng = np.random.default_rng(0)
    sequences = ["".join(rng.choice(list("AACGTN"), length)) for length in (90, 3, 5, 200, 6)]
    words = ["".join("ACGT"[i] for i in code) for size in (5, 6) for code in np.ndindex((4,) * size)]
    counter = CountVectorizer(analyzer="char", ngram_range=(5, 6), lowercase=False, vocabulary=words)
    np.testing.assert_array_equal(kmer_counts(sequences).toarray(), counter.transform(sequences).toarray())
