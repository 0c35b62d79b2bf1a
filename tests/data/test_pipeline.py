import contextlib
import dataclasses

import numpy as np
import pytest

from jaxdna.data.baselines import baseline_losses
from jaxdna.data.masking import BASE_MASKING, HYBRIDMOE_MASKING, IGNORED
from jaxdna.data.pipeline import held_out_batches, training_batches
from jaxdna.data.shuffling import shuffle
from jaxdna.data.tokenizer import BASE_TOKENIZER, HYBRIDMOE_TOKENIZER
from tests.data.helpers import corpus_of, random_dna, region_texts, reverse_complement, write_fasta

FORWARD_ONLY = dataclasses.replace(BASE_MASKING, reverse_complement_rate=0)


def take(corpus, steps, recipe=BASE_MASKING, tokenizer=BASE_TOKENIZER, seed=0, **options):
    """The ids and labels of `steps` batches, as one array of (2, rows, length)."""
    with contextlib.closing(training_batches(corpus, tokenizer, recipe, seed=seed, **options)) as batches:
        return stack([next(batches) for _ in range(steps)])


def stack(batches):
    return np.stack([np.concatenate([batch[key] for batch in batches]) for key in ("ids", "labels")])


def originals(rows, tokenizer=BASE_TOKENIZER):
    ids, labels = rows
    return [tokenizer.decode(row) for row in np.where(labels == IGNORED, ids, labels)]


@pytest.fixture
def mixed(tmp_path):
    first = write_fasta(tmp_path / "a.fa", a=random_dna(3000), short="ACGTT")
    return corpus_of(first, write_fasta(tmp_path / "b.fa", b=random_dna(900, seed=1)), length=64)


@pytest.mark.parametrize("count", [1, 2, 3, 10, 1000, 65_537])
def test_each_epoch_is_a_permutation(count):
    numbers = np.arange(count)
    assert np.array_equal(np.sort(shuffle(numbers, count, np.full(count, 3), seed=7)), numbers)


def test_shuffles_are_unrelated_to_the_input_and_to_each_other():
    numbers = np.arange(10_000)
    orders = [shuffle(numbers, 10_000, np.full(10_000, epoch), seed=0) for epoch in range(3)]
    correlations = np.corrcoef([numbers, *orders, np.roll(orders[0], 1)])
    assert np.abs(correlations - np.eye(5)).max() < 0.04


def test_the_stream_depends_only_on_seed_and_position(mixed):
    whole = take(mixed, 6, batch_size=32)
    assert whole.shape == (2, 192, 64)
    assert whole.dtype == np.int32
    assert np.array_equal(take(mixed, 40, batch_size=32), take(mixed, 1, batch_size=1280))
    assert np.array_equal(take(mixed, 24, batch_size=8), whole)
    assert np.array_equal(take(mixed, 3, batch_size=32, position=96), whole[:, 96:])
    by_host = [take(mixed, 6, batch_size=32, rows=range(n, n + 16)).reshape(2, 6, 16, 64) for n in (0, 16)]
    assert np.array_equal(np.concatenate(by_host, axis=2).reshape(whole.shape), whole)
    assert np.mean(take(mixed, 6, batch_size=32, seed=1)[0] == whole[0]) < 0.4
    assert len({(row == IGNORED).tobytes() for row in whole[1]}) > 180


def test_resuming_far_ahead_replays_nothing(mixed):
    far = 10**12
    assert np.array_equal(
        take(mixed, 2, batch_size=4, position=far)[:, 4:], take(mixed, 1, batch_size=4, position=far + 4)
    )


def test_hosts_may_have_unequal_shares_or_none(mixed):
    shares = range(3), range(3, 5), range(5, 5)
    by_host = [take(mixed, 2, batch_size=5, rows=rows).reshape(2, 2, len(rows), 64) for rows in shares]
    assert np.array_equal(np.concatenate(by_host, axis=2), take(mixed, 2, batch_size=5).reshape(2, 2, 5, 64))


def test_each_epoch_has_every_base_once_in_new_windows(tmp_path):
    bases = random_dna(64 * 30)
    corpus = corpus_of(write_fasta(tmp_path / "a.fa", a=bases, b="ACNGT"), length=64, held_out=0)
    count = corpus.summary()["windows"]
    starts = []
    for epoch in range(3):
        windows = originals(take(corpus, 1, FORWARD_ONLY, batch_size=count, position=epoch * count))
        windows.remove("ACNGT")
        starts.append([bases.index(window) for window in windows if len(window) == 64])
        ends = {bases[: min(starts[-1])], bases[max(starts[-1]) + 64 :]}
        assert {window for window in windows if len(window) < 64} == ends
        assert np.diff(sorted(starts[-1])).tolist() == [64] * 28
        assert starts[-1] != sorted(starts[-1])
    assert len({min(epoch) for epoch in starts}) == 3


@pytest.mark.parametrize(
    ("recipe", "tokenizer"), [(BASE_MASKING, BASE_TOKENIZER), (HYBRIDMOE_MASKING, HYBRIDMOE_TOKENIZER)]
)
def test_half_of_the_windows_are_reverse_complemented_and_padding_stays_right(tmp_path, recipe, tokenizer):
    short, full = "AACNGGTAC", random_dna(16)
    corpus = corpus_of(write_fasta(tmp_path / "a.fa", a=short, b=full), length=16, held_out=0)
    rows = take(corpus, 1, recipe, tokenizer, batch_size=400)
    windows = originals(rows, tokenizer)
    for strand in (short, full, reverse_complement(short), reverse_complement(full)):
        assert 75 < windows.count(strand) < 125
    padding = rows[0] == tokenizer.pad_id
    assert not padding[:, :9].any()
    assert np.all(rows[1][padding] == IGNORED)


@pytest.mark.parametrize(("weights", "share"), [((3, 1), 0.75), ((None, None), 0.2)])
def test_sources_mix_by_weight_or_else_by_size(tmp_path, weights, share):
    paths = [write_fasta(tmp_path / f"{base}.fa", a=base * size) for base, size in (("A", 160), ("C", 640))]
    sources = [{"path": path, "weight": weight} for path, weight in zip(paths, weights, strict=True)]
    corpus = corpus_of(*sources, length=160, held_out=0)
    windows = originals(take(corpus, 1, FORWARD_ONLY, batch_size=200))
    assert windows.count("A" * 160) / 200 == pytest.approx(share, abs=0.01)


def test_held_out_batches_are_fixed_and_whole(mixed):
    def rows(batch_size, sequences):
        options = {"batch_size": batch_size, "sequences": sequences}
        return stack(held_out_batches(mixed, BASE_TOKENIZER, BASE_MASKING, **options))

    expected = "".join(text for source in mixed.sources for text in region_texts(source, "held_out"))
    assert "".join(originals(rows(3, 100))) == expected
    assert rows(3, 100).shape[1] == 6
    assert np.array_equal(rows(3, 100)[:, :4], rows(1, 100))
    assert rows(1, 2).shape[1] == 2


def test_nothing_held_out_gives_no_batches_and_no_baselines(tmp_path):
    corpus = corpus_of(write_fasta(tmp_path / "a.fa", a="ACGT"), held_out=0)
    assert held_out_batches(corpus, BASE_TOKENIZER, BASE_MASKING, batch_size=4, sequences=8) == []
    assert baseline_losses(corpus, [], BASE_TOKENIZER) == {}


def baselines(corpus, recipe=BASE_MASKING, tokenizer=BASE_TOKENIZER):
    batches = held_out_batches(corpus, tokenizer, recipe, batch_size=64, sequences=512)
    return baseline_losses(corpus, batches, tokenizer)


def test_baselines_on_the_embedded_genome():
    losses = baselines(corpus_of(length=512))
    assert losses["base_frequencies"] == pytest.approx(1.386, abs=0.002)
    # With all six neighbours visible the table would reach 1.300.
    assert 1.305 < losses["neighbours"] < 1.335


def test_neighbours_cannot_see_masked_bases(tmp_path):
    corpus = corpus_of(write_fasta(tmp_path / "a.fa", a="ACGT" * 10_000), length=128)
    all_masked = dataclasses.replace(HYBRIDMOE_MASKING, rate=1, mask_share=1, random_share=0)
    assert baselines(corpus, HYBRIDMOE_MASKING, HYBRIDMOE_TOKENIZER)["neighbours"] < 0.3
    assert baselines(corpus, all_masked, HYBRIDMOE_TOKENIZER)["neighbours"] == pytest.approx(
        np.log(4), abs=0.01
    )
