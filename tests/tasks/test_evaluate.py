import zlib

import jax
import numpy as np
import pytest
import scipy.special
from sklearn import metrics as sklearn_metrics

from jaxdna.data.masking import IGNORED, MaskingRecipe
from jaxdna.data.tokenizer import BASE_TOKENIZER, HYBRIDMOE_TOKENIZER
from jaxdna.errors import UserError
from jaxdna.jobs.evaluate import evaluate
from jaxdna.tasks.masked_bases import masked_base_metrics, masked_base_sums
from tests.api.samples import dna, transparent


@pytest.mark.parametrize("tokenizer", [BASE_TOKENIZER, HYBRIDMOE_TOKENIZER])
def test_the_sums_match_a_loop(tokenizer):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (3, 40, tokenizer.vocabulary_size)).astype(np.float32)
    labels = rng.choice([*tokenizer.base_ids, IGNORED, IGNORED], (3, 40)).astype(np.int32)
    ids = rng.choice([tokenizer.mask_id, tokenizer.base_ids[0]], (3, 40)).astype(np.int32)
    metrics = masked_base_metrics(jax.jit(masked_base_sums, static_argnums=3)(logits, ids, labels, tokenizer))
    for prefix, where in (("chosen_", labels >= 0), ("", (labels >= 0) & (ids == tokenizer.mask_id))):
        losses, hits = [], []
        for row, label in zip(logits[where], labels[where], strict=True):
            losses.append(np.log(sum(np.exp(row[i]) for i in tokenizer.output_ids)) - row[label])
            hits.append(max(tokenizer.output_ids, key=lambda i, row=row: row[i]) == label)
        assert metrics[f"{prefix}cross_entropy"] == pytest.approx(np.mean(losses), rel=1e-5)
        assert metrics[f"{prefix}accuracy"] == pytest.approx(np.mean(hits))


def test_each_base_of_a_long_sequence_is_scored_once_and_is_hidden():
    result = transparent().evaluate("A" * 20_000 + "N" * 500, mask_rate=1)
    assert (result["sequences"], result["bases"]) == (1, 20_500)
    assert result["masked_bases"] == pytest.approx(0.8 * 20_000, rel=0.1)
    # The model copies its left neighbour, which is rarely left as it was.
    assert result["accuracy"] < 0.25
    loss = np.log(np.exp(3) + 6) - 3 * result["accuracy"]
    assert result["cross_entropy"] == pytest.approx(loss, rel=1e-5)


def test_a_sequence_scores_the_same_among_others():
    model, sequences = transparent(), [dna(900), dna(50), dna(300)]
    together, apart = model.evaluate(sequences[::-1]), [model.evaluate(one) for one in sequences]
    counts = [result["masked_bases"] for result in apart]
    assert together["masked_bases"] == sum(counts)
    mean = np.average([result["cross_entropy"] for result in apart], weights=counts)
    assert together["cross_entropy"] == pytest.approx(mean, rel=1e-6)
    assert model.evaluate(sequences, seed=1)["cross_entropy"] != together["cross_entropy"]


def test_the_baselines_find_structure_only_where_there_is_some():
    model = transparent()
    for scores in model.evaluate(dna(60_000))["baselines"].values():
        assert scores["cross_entropy"] == pytest.approx(np.log(4), abs=0.05)
        assert scores["accuracy"] == pytest.approx(0.25, abs=0.02)
    periodic = model.evaluate(["ACGT" * length for length in range(1, 150)])["baselines"]
    assert periodic["base_frequencies"]["accuracy"] < 0.3 < 0.85 < periodic["neighbours"]["accuracy"]


@pytest.mark.parametrize("sequences", [[], ["N" * 50]])
def test_nothing_to_score_is_an_error_and_not_a_zero(sequences):
    with pytest.raises(UserError, match="nothing to score"):
        transparent().evaluate(sequences)


def test_the_table_agrees_with_scikit_learn():
    model = transparent()
    sequences = ["".join(base * 3 for base in dna(20, seed)) for seed in range(12)]
    result = evaluate(model, dict(enumerate(sequences)), table=True, seed=3)
    assert [row["mask_rate"] for row in result["table"]] == [0.05, 0.1, 0.2, 0.3, 0.5]
    for row in result["table"]:
        recipe = MaskingRecipe(row["mask_rate"], includes_n=False)
        batches = [
            recipe.corrupt(ids, model.tokenizer, np.random.default_rng([3, zlib.crc32(ids.data)]))
            for ids in map(model.tokenizer.encode, sequences)
        ]
        shown, labels = (np.stack([batch[key] for batch in batches]) for key in ("ids", "labels"))
        logits = np.stack(model.logits([model.tokenizer.decode(ids) for ids in shown]))
        for prefix, where in (("chosen_", labels >= 0), ("", shown == model.tokenizer.mask_id)):
            truth, predicted = labels[where], logits[where].argmax(axis=-1)
            probabilities = scipy.special.softmax(logits[where].astype(float), axis=-1)
            loss = sklearn_metrics.log_loss(truth, probabilities, labels=range(7))
            expected = {
                "accuracy": sklearn_metrics.accuracy_score(truth, predicted),
                "macro_f1": sklearn_metrics.f1_score(truth, predicted, average="macro"),
                "cross_entropy": loss,
                "perplexity": np.exp(loss),
            }
            for name, value in expected.items():
                assert row[prefix + name] == pytest.approx(value, rel=1e-5)
                low, high = row["intervals"][prefix + name]
                assert low < value < high


def test_intervals_resample_whole_sequences():
    # The model is right on nearly all of one kind of sequence, and on nearly none of the other.
    sequences = [kind * (500 + number) for number in range(10) for kind in ("AA", "AC")]
    low, high = transparent().evaluate(sequences)["intervals"]["accuracy"]
    assert high - low > 0.3


def test_cutting_a_record_gives_the_result_of_its_pieces():
    model, genome = transparent(), dna(1030)
    assert evaluate(model, {"genome": genome})["intervals"]["accuracy"] is None
    pieces = [genome[start : start + 100] for start in range(0, 1030, 100)]
    assert evaluate(model, {"genome": genome}, cut=100) == model.evaluate(pieces)
