import dataclasses
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logit

import jaxdna
from jaxdna.models.head import Head, HeadConfig
from jaxdna.tasks.mutagenesis import MutationMap
from jaxdna.tasks.mutation_plot import logo_heights
from tests.api.samples import ARCHITECTURES, SAVED, dna, reverse_complement
from tests.variants.samples import GENOME, read_tsv
from tests.variants.test_scores import passes  # noqa: F401


def with_head(model, task, labels):
    kernel = np.random.default_rng(0).normal(size=(7, len(labels))).astype(np.float32)
    params = {"kernel": kernel, "bias": np.zeros(len(labels), np.float32)}
    return dataclasses.replace(model, head=Head(HeadConfig(task=task, labels=labels), params))


def mutants(sequence, positions):
    return [sequence[:at] + alt + sequence[at + 1 :] for at in positions for alt in "ACGT"]


def test_a_map_holds_the_variants_scores_at_one_pass_a_position_and_strand(model, passes):  # noqa: F811
    result = jaxdna.mutagenesis(model, GENOME, regions=["chr1:1-3", "1:199-206", "chr1:298-300", "MT"])
    assert len(passes) == 2 * (result["positions"] - 4) == 60
    table = result["table"]
    assert len(table["pos"]) == 3 * 30 + 4 * 4
    records = zip(*(table[name] for name in ("chrom", "pos", "ref", "alt")), strict=True)
    expected = jaxdna.score(model, records, GENOME)["table"]
    np.testing.assert_allclose(table["score"], expected["score"], atol=1e-6)
    assert list(table["status"]) == list(expected["status"])


@pytest.mark.parametrize(
    ("task", "labels", "label", "value"),
    [
        ("classes", ("no", "yes"), None, lambda found: logit(found[1])),
        ("classes", ("a", "b", "c"), "a", lambda found: logit(found[0])),
        ("multilabel", ("a", "b"), "b", lambda found: logit(found[1])),
        ("regression", ("y",), None, lambda found: found[0]),
        ("per-base", ("intron", "exon"), None, lambda found: found[:, 1].sum()),
    ],
)
def test_a_heads_map_is_what_each_mutant_loses(model, task, labels, label, value):
    model, sequence = with_head(model, task, labels), dna(10)
    original, *others = map(value, model.predict([sequence, *mutants(sequence, range(10))]))
    [found] = jaxdna.mutagenesis(model, sequence, label=label)["maps"]
    np.testing.assert_allclose(found.scores.ravel(), original - np.array(others), atol=2e-5)


def test_a_head_reads_a_widened_region_on_its_strand(model, tmp_path):
    model, sequence = with_head(model, "regression", ("y",)), GENOME["chr1"][42:62]
    (tmp_path / "site.bed").write_text("chr1\t47\t57\tsite\t0\t-\n")
    [found] = jaxdna.mutagenesis(model, GENOME, regions=tmp_path / "site.bed", window=20)["maps"]
    original, *others = model.predict(map(reverse_complement, [sequence, *mutants(sequence, range(5, 15))]))
    assert (found.start, found.bases) == (47, sequence[5:15])
    np.testing.assert_allclose(found.scores.ravel(), (original - np.array(others)).ravel(), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_gives_a_map_by_its_head(architecture):
    model, sequence = jaxdna.load(SAVED / architecture, dtype="float32"), dna(10)
    model.head = Head.random(HeadConfig(task="regression", labels=("y",)), model.variables)
    original, *others = model.predict([sequence, *mutants(sequence, range(10))])
    [found] = jaxdna.mutagenesis(model, sequence)["maps"]
    np.testing.assert_allclose(found.scores.ravel(), (original - np.array(others)).ravel(), atol=1e-5)


def test_the_logo_shows_bits_or_the_mean_loss():
    scores = np.array([[0, 50, 50, 50], [0, 0, 0, 0], [50, 0, 0, 50], [np.nan] * 4])
    found = MutationMap("c", 0, "ACGN", scores)
    np.testing.assert_allclose(
        logo_heights(found, True), [[2, 0, 0, 0], [0] * 4, [0, 0.5, 0.5, 0], [0] * 4], atol=1e-9
    )
    np.testing.assert_allclose(
        logo_heights(found, False), [[50, 0, 0, 0], [0] * 4, [0, 0, 100 / 3, 0], [0] * 4]
    )


def test_the_command_writes_a_table_and_a_plot_in_which_names_stay_text(command):
    Path("odd.fa").write_text(f">$\\bad{{$\n{dna(60)}NN{dna(60)}\n")
    assert command("mutagenesis", "odd.fa", "--out", "map.tsv", "--plot", "new/map.svg")[0] == 0
    assert len(read_tsv(Path("map.tsv"))) == 3 * 120 + 4 * 2
    assert "$\\bad{$:1-122" in Path("new/map.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--plot", "map.png"], "A plot shows one region"),
        (["--region", "chrM", "--plot", "map.jpeg"], ".png"),
        (["--region", "chr1:290-301"], "only 300 bases"),
        (["--region", "chr1:0-5"], "must start at 1"),
        (["--region", "chr2:1-5"], "no contig 'chr2'"),
        (["--by", "head"], "no head"),
    ],
)
def test_mistakes_are_refused_before_any_output(command, arguments, message):
    status, _, errors = command("mutagenesis", "genome.fa", "--out", "map.tsv", *arguments)
    assert status == 1 and message in errors
    assert not Path("map.tsv").exists()


def test_a_head_of_several_outputs_needs_a_label_and_a_chromosome_a_region(model):
    with pytest.raises(jaxdna.UserError, match="'a', 'b', 'c' with --label"):
        jaxdna.mutagenesis(with_head(model, "classes", ("a", "b", "c")), dna(10))
    with pytest.raises(jaxdna.UserError, match="--region big:"):
        jaxdna.mutagenesis(model, {"big": "A" * 1_000_001})
