import jax
import numpy as np
import pytest

from jaxdna.data.masking import IGNORED
from jaxdna.data.tokenizer import BASE_TOKENIZER, HYBRIDMOE_TOKENIZER
from jaxdna.errors import UserError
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
