import itertools
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from jaxdna.errors import UserError
from jaxdna.jobs.embed import embed
from jaxdna.tasks import embedding_formats, inputs
from jaxdna.tasks.embed import EmbedOptions, Rows, embed_rows
from jaxdna.tasks.embedding_formats import write_embeddings
from jaxdna.tasks.inputs import Input, Strip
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


@pytest.mark.parametrize("length", [65, 130, 333, 1001])
def test_both_strands_line_up_base_by_base(length):
    model, sequence = transparent(), dna(length)
    forward, opposite = model.embed([sequence, reverse_complement(sequence)], pool="none")
    (both,) = model.embed(sequence, pool="none", strand="both")
    np.testing.assert_array_equal(both, (forward + opposite[::-1]) / 2)


def test_a_chromosome_streams_base_by_base():
    model, read = transparent(), itertools.count()
    chromosome = Strip("endless", 10**12, ("ACGT" * 2**14 for _ in read))
    options = EmbedOptions(pool="none", strand="both")
    rows = embed_rows(model.module, model.variables, Input([chromosome], [10**12]), options)
    assert next(rows).start == 0 and next(read) < 10


def test_a_stream_too_long_to_count_gives_the_same(monkeypatch):
    expected = transparent().embed(SEQUENCES)
    monkeypatch.setattr(inputs, "_BASES_READ_AHEAD", 500)
    np.testing.assert_array_equal(transparent().embed(iter(SEQUENCES)), expected)


IDS = ["a", "007", "gène|\N{DNA DOUBLE HELIX}", "b", 'the "longest",\nof all']


@pytest.mark.parametrize("pool", ["mean", "none"])
def test_both_formats_hold_the_ids_and_rows_across_blocks(tmp_path, monkeypatch, pool):
    monkeypatch.setattr(embedding_formats, "_VALUES_AT_ONCE", 500)
    model, records = transparent(), dict(zip(IDS, SEQUENCES, strict=True))
    for name in ("out.npz", "out.parquet"):
        assert embed(model, records, out=tmp_path / name, pool=pool)["width"] == 3
    rows = np.vstack(model.embed(SEQUENCES, pool=pool))
    columns = {"id": IDS, "embedding": rows.tolist()}
    with np.load(tmp_path / "out.npz", allow_pickle=False) as arrays:
        assert arrays["ids"].tolist() == IDS
        np.testing.assert_array_equal(arrays["embeddings"], rows, strict=True)
        if pool == "none":
            assert arrays["offsets"].tolist() == [0, 1, 1002, 1066, 1131, 1161]
            columns["id"] = [name for name, sequence in records.items() for _ in sequence]
            columns["position"] = [i for sequence in SEQUENCES for i in range(len(sequence))]
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == columns


def test_regions_keep_their_names_order_and_strands(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "PIECE_SIZE", 50)
    model, genome = transparent(), {"chr1": dna(500), "chr2": dna(90)}
    bed = tmp_path / "regions.bed"
    bed.write_text("track name=x\r\n2\t0\t90\r\nchr1\t10\t400\tgene\t0\t-\r\nchr1\t5\t6\t.\t0\t-\r\n")
    result = embed(model, genome, regions=[bed, "chr1:11-400"], pool="none")
    assert result["ids"] == ["chr2:1-90", "gene", "chr1:6-6(-)", "chr1:11-400"]
    first = genome["chr1"]
    bases = [genome["chr2"], reverse_complement(first[10:400]), reverse_complement(first[5]), first[10:400]]
    np.testing.assert_equal(result["embeddings"], model.embed(bases, pool="none"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("chr1\t0\t5\nchr1\t0\t501\n", "line 2 reaches position 501.*wrong assembly"),
        ("chrX\t0\t5\n", "line 1: there is no contig 'chrX'"),
        ("chr1\t5\t5\n", "line 1: the region has no bases"),
        ("# nothing\n", "is empty"),
        (None, "is no BED file"),
    ],
)
def test_a_bad_region_is_named(tmp_path, rows, message):
    if rows:
        (tmp_path / "regions.bed").write_text(rows)
    with pytest.raises(UserError, match=message):
        embed(transparent(), {"chr1": dna(500)}, regions=tmp_path / "regions.bed")


def test_embeddings_too_large_for_the_disk_are_refused_at_once(tmp_path):
    rows = iter([Rows(0, "chr1", 0, np.ones((4, 512), np.float32))])
    with pytest.raises(OSError, match="GB free; pool them"):
        write_embeddings(tmp_path / "out.npz", rows, [shutil.disk_usage(tmp_path).total], per_base=True)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["out.npz", "out.parquet"])
def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path, name):
    def rows():
        yield from [Rows(0, "a", 0, np.ones((1, 2)))] * 5000
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_embeddings(tmp_path / name, rows(), [1] * 6000, per_base=False)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
