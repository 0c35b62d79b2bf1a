import gzip

import hypothesis
import numpy as np
import pydantic
import pytest
from hypothesis import strategies as st

from jaxdna.data import intervals
from jaxdna.data.config import DataConfig
from jaxdna.data.corpus import open_corpora
from jaxdna.data.windows import Windows
from jaxdna.errors import UserError
from tests.data.helpers import corpus_of, random_dna, region_texts, reverse_complement, write_fasta

CHROMOSOME = random_dna(40_000)
rows = st.lists(st.tuples(st.integers(0, 300), st.integers(0, 300)).map(sorted), max_size=6).map(
    lambda pairs: np.array(pairs, np.int64).reshape(-1, 2)
)


def positions(regions):
    return [position for start, stop in regions for position in range(start, stop)]


def words(texts, size=24):
    """Long enough not to recur by chance, and from both strands."""
    strands = [strand for text in texts for strand in (text, reverse_complement(text))]
    return {
        word
        for text in strands
        for i in range(len(text) - size + 1)
        if "N" not in (word := text[i : i + size])
    }


def assert_no_leak(*corpora):
    sources = [source for corpus in corpora for source in corpus.sources]
    held_out, training = (
        words(text for source in sources for text in region_texts(source, part))
        for part in ("held_out", "training")
    )
    assert held_out
    assert held_out.isdisjoint(training)


@pytest.fixture
def with_bed(tmp_path):
    genome = write_fasta(tmp_path / "genome.fa", chr17=CHROMOSOME, MT=random_dna(100, seed=1))

    def with_bed(text):
        (tmp_path / "regions.bed.gz").write_bytes(gzip.compress(text.encode()))
        return {"path": genome, "bed": tmp_path / "regions.bed.gz"}

    return with_bed


@hypothesis.given(rows, rows)
def test_intervals_behave_as_sets(kept, removed):
    result = intervals.subtract(intervals.merge(kept), intervals.merge(removed))
    assert positions(result) == sorted(set(positions(kept)) - set(positions(removed)))
    assert np.all(np.diff(result.ravel()) > 0)


@hypothesis.given(rows, st.integers(1, 40), st.floats(0, 1, exclude_max=True))
def test_windows_cover_each_base_once(regions, length, phase):
    windows = Windows(intervals.merge(regions), length)
    located = windows.locate(np.arange(len(windows)), phase)
    assert positions(located) == sorted(set(positions(regions)))
    assert all(0 < stop - start <= length for start, stop in located)


def test_the_embedded_genome_holds_out_its_last_twentieth():
    (source,) = corpus_of().sources
    assert source.training.regions.tolist() == [[0, 4_407_691]]
    assert source.held_out.regions.tolist() == [[4_407_691, 4_639_675]]
    assert source.store.letters(0, 20) == b"AGCTTTTCATTCTGACTGCA"


def test_gaps_are_skipped_and_reported(tmp_path):
    first, second = CHROMOSOME[:100] + "N" * 49 + "ACG", CHROMOSOME[100:39_848]
    path = write_fasta(tmp_path / "a.fa", a="N" * 500 + first + "N" * 50 + second + "N" * 5000)
    corpus = corpus_of(path)
    assert region_texts(corpus.sources[0], "training") == [first, second[:-1995]]
    assert region_texts(corpus.sources[0], "held_out") == [second[-1995:]]
    assert corpus.summary()["gap_bases"] == 5550
    assert "skipped 5,550 bases in gaps" in corpus.describe()[0]


def test_short_records_are_held_out_whole_with_their_copies(tmp_path):
    reads = [random_dna(50, seed) for seed in range(600)]
    reads += map(reverse_complement, reads[:300])
    corpus = corpus_of(write_fasta(tmp_path / "a.fa", **{f"r{i}": read for i, read in enumerate(reads)}))
    held_out = region_texts(corpus.sources[0], "held_out")
    assert sorted(held_out + region_texts(corpus.sources[0], "training")) == sorted(reads)
    assert 25 < len(held_out) < 70
    assert_no_leak(corpus)


@pytest.mark.parametrize("seed", range(4))
def test_a_lone_short_record_still_has_both_parts(tmp_path, seed):
    summary = corpus_of(write_fasta(tmp_path / "a.fa", a=random_dna(200, seed)), held_out=0.5).summary()
    assert (summary["training_bases"], summary["held_out_bases"]) == (100, 100)


def test_a_few_short_records_never_lose_most_of_their_bases(tmp_path):
    for seed in range(30):
        path = write_fasta(tmp_path / f"{seed}.fa", a=random_dna(3000, seed), b="ACGTT")
        assert corpus_of(path).summary()["held_out_bases"] == 150


def test_no_leak_through_a_copy_on_the_other_strand(tmp_path):
    bases = "N" * 5000 + CHROMOSOME + "N" * 9000
    forward = write_fasta(tmp_path / "a.fa", a=bases)
    reverse = write_fasta(tmp_path / "b.fa", first="ACGT", other=reverse_complement(bases))
    corpus = corpus_of(forward, reverse, forward)
    assert region_texts(corpus.sources[0], "training") == [CHROMOSOME[2000:-2000]]
    assert_no_leak(corpus)


def test_no_stage_trains_on_what_another_holds_out(with_bed):
    source = with_bed("chr17\t0\t9000\ttrain\nchr17\t9000\t9500\tvalid\nchr17\t20000\t21000\ttest\n")
    first, second = open_corpora([DataConfig(sources=source["path"]), DataConfig(sources=source)])
    assert first.sources[0].counts["reserved_bases"] == 1500
    assert_no_leak(first, second)


def test_bed_restricts_and_overlapping_rows_count_once(with_bed):
    source = with_bed(
        "\ufeffbrowser position chr17\r\ntrack name=a\r\n# note\r\nchrom\tstart\tend\r\n\r\n"
        "17\t300\t500\tgene B\t0\t-\r\n17 100 400\r\n"
        '"chrM"\t0.0\t1e+02\r\nchrUn\t0\t5'
    )
    corpus = corpus_of(source, held_out=0)
    assert region_texts(corpus.sources[0], "training") == [CHROMOSOME[100:500], random_dna(100, seed=1)]
    summary = corpus.summary()
    assert (summary["outside_bed_bases"], summary["absent_bed_rows"]) == (39_600, 1)


def test_bed_split_wins_over_overlapping_training_rows(with_bed):
    corpus = corpus_of(with_bed("chr17\t0\t900\ttrain\nchr17\t100\t200\tValid\nchr17\t800\t1000\ttest\n"))
    assert region_texts(corpus.sources[0], "training") == [CHROMOSOME[:100], CHROMOSOME[200:800]]
    assert region_texts(corpus.sources[0], "held_out") == [CHROMOSOME[100:200]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("chr17\t0\t5\nchr17\t0\t40001\n", "line 2.*wrong assembly"),
        ("NC_1\t0\t5\n", "'NC_1'.*none of them.*'chr17'"),
        ("chr17\t9\t5\n", "line 1.*after the end"),
        ("chr17,0,5\n", "line 1.*not BED"),
        *((f"chr17\t0\t{end}\n", "line 1.*not BED") for end in ("1,000", "1.000", "1 000", "1.23E+04", "")),
        ("chr17\t0\t5\ttrain\nchr17\t5\t9\tvaild\n", "line 2.*'vaild'"),
        ("chr17\t0\t5\tvalid\n", "nothing to train on.*5 bases held out"),
        ("track name=a\n", "empty"),
    ],
)
def test_bad_bed_files(with_bed, text, cause):
    with pytest.raises(UserError, match=cause):
        corpus_of(with_bed(text))


def test_duplicate_ids_matter_only_to_bed(with_bed, tmp_path):
    source = {**with_bed("MT\t0\t5\n"), "path": tmp_path}
    write_fasta(tmp_path / "second.fa", MT="ACGTACGT")
    assert corpus_of(tmp_path).summary()["records"] == 3
    with pytest.raises(UserError, match="'MT', a duplicate id"):
        corpus_of(source)


def test_only_gaps_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"nothing to train on.*100 bases in gaps"):
        corpus_of(write_fasta(tmp_path / "a.fa", a="N" * 100))


def test_fingerprint_ignores_moves_and_sees_every_change(with_bed, tmp_path):
    path = with_bed("")["path"]
    changed = write_fasta(tmp_path / "changed.fa", chr17=CHROMOSOME[::-1], MT=random_dna(100, seed=1))
    corpora = [
        corpus_of(path),
        corpus_of(changed),
        corpus_of(path, length=100),
        corpus_of(path, held_out=0.1),
        corpus_of(with_bed("chr17\t0\t900\n")),
        corpus_of(with_bed("chr17\t0\t901\n")),
        *(corpus_of({"path": path, "weight": 1}, {"path": changed, "weight": weight}) for weight in (1, 2)),
    ]
    assert len({corpus.fingerprint for corpus in corpora}) == len(corpora)
    assert corpus_of(path.rename(tmp_path / "moved.fa")).fingerprint == corpora[0].fingerprint


def test_weights_are_all_or_none():
    with pytest.raises(pydantic.ValidationError, match=r"b\.fa has no weight"):
        DataConfig(sources=[{"path": "a.fa", "weight": 2}, "b.fa"])


def test_real_gapped_reference(real_data):
    corpus = corpus_of(real_data / "eukaryotes/human_GRCh38_chr9_1-1000000.fa.gz")
    summary = corpus.summary()
    assert summary["gap_bases"] >= 10_000
    assert summary["training_bases"] + summary["held_out_bases"] + summary["gap_bases"] == 1_000_000
    assert not any("N" * 50 in text for text in region_texts(corpus.sources[0], "training"))
