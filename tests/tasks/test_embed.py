import numpy as np
import pyarrow.parquet as pq
import pytest

from jaxdna.tasks import embedding_formats
from jaxdna.tasks.embedding_formats import write_embeddings
from tests.api.samples import dna, reverse_complement, transparent

SEQUENCES = [dna(length) for length in (1, 1001, 64, 65, 30)]


def test_each_base_of_a_long_sequence_is_embedded_once_and_in_context():
    model = transparent(context=64)
    for sequence, states in zip(SEQUENCES, model.embed(SEQUENCES, pool="none"), strict=True):
        ids, left, right = states.T
        np.testing.assert_array_equal(ids, model.tokenizer.encode(sequence))
        np.testing.assert_array_equal(left + right + 1, min(len(sequence), 64))
        assert (left[8:] >= 8).all() and (right[:-8] >= 8).all()


@pytest.mark.parametrize(("pool", "reduce"), [("mean", np.mean), ("max", np.max)])
def test_pooling_covers_the_bases_and_not_the_padding_or_overlaps(pool, reduce):
    model = transparent()
    expected = [reduce(states, axis=0) for states in model.embed(SEQUENCES, pool="none")]
    np.testing.assert_allclose(model.embed(SEQUENCES, pool=pool), expected, rtol=1e-6)


def test_the_reverse_strand_is_the_reverse_complement():
    model = transparent()
    flipped = list(map(reverse_complement, SEQUENCES))
    forward, reverse = model.embed(SEQUENCES), model.embed(flipped)
    np.testing.assert_array_equal(model.embed(SEQUENCES, strand="reverse"), reverse)
    np.testing.assert_array_equal(model.embed(SEQUENCES, strand="both"), (forward + reverse) / 2)
    np.testing.assert_array_equal(model.embed(flipped, strand="both"), (forward + reverse) / 2)
    # Row i stays with base i of the sequence as given.
    states = model.embed(SEQUENCES, pool="none", strand="reverse")[1]
    np.testing.assert_array_equal(states[:, 0], 3 - model.tokenizer.encode(SEQUENCES[1]))


@pytest.mark.parametrize(("layer", "factor"), [(0, 2), (-1, 4)])
def test_a_layer_is_chosen_by_its_index(layer, factor):
    np.testing.assert_array_equal(transparent().embed("ACGT", layer=layer), [[1.5 * factor] * 3])


def test_both_formats_hold_the_ids_and_rows_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(embedding_formats, "_ROWS_AT_ONCE", 2)
    ids = ["a", "007", "gène|\N{DNA DOUBLE HELIX}", "a", 'the "longest",\nof all']
    rows = np.random.default_rng(0).random((5, 3), np.float32)
    for name in ("out.npz", "out.parquet"):
        assert write_embeddings(tmp_path / name, zip(ids, rows, strict=True)) == (5, 3)
    with np.load(tmp_path / "out.npz", allow_pickle=False) as arrays:
        assert arrays["ids"].tolist() == ids
        np.testing.assert_array_equal(arrays["embeddings"], rows, strict=True)
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"id": ids, "embedding": rows.tolist()}


@pytest.mark.parametrize("name", ["out.npz", "out.parquet"])
def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path, name):
    def rows():
        yield from [("a", np.ones(2))] * 5000
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_embeddings(tmp_path / name, rows())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
