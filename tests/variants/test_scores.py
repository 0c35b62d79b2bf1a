import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import jaxdna
from jaxdna.data.alleles import find_changes
from jaxdna.data.reference import open_reference
from jaxdna.data.vcf import Variant
from jaxdna.layers.execution import Execution
from jaxdna.tasks import marginals
from jaxdna.tasks.scoring.agreement import agreement, areas_of_draws
from tests.api.samples import ARCHITECTURES, SAVED, dna
from tests.variants.samples import GENOME, at, other, slow_log_likelihood, slow_score, snvs

CHR1, CHRM = GENOME.values()


def unlike(*bases):
    return next(base for base in "ACGT" if base not in bases)


def changes():
    """Each as a VCF spells it, and as (contig, start, ref, alt) with nothing shared and nothing to shift."""
    for contig, pos, ref, alt in snvs([1, 2, 33, 150, 200, 299, 300]) + snvs([1, 20], "chrM"):
        yield (contig, pos, ref, alt), (GENOME[contig], pos - 1, ref, alt)
    ref = at("chr1", 50, 4)
    alt = other(ref[0]) + ref[1:3] + other(ref[3])
    yield ("chr1", 49, at("chr1", 49) + ref, at("chr1", 49) + alt), (CHR1, 49, ref, alt)
    yield ("chr1", 103, "CAC", "C"), (CHR1, 100, "CA", "")
    yield ("chr1", 106, "A", "ACA"), (CHR1, 100, "", "CA")
    yield ("chr1", 1, CHR1[:3], CHR1[2]), (CHR1, 0, CHR1[:2], "")
    for pos, inserted in ((300, ""), (199, "G"), (150, dna(200))):
        inserted += unlike(at("chr1", pos))
        yield ("chr1", pos, at("chr1", pos), at("chr1", pos) + inserted), (CHR1, pos, "", inserted)
    yield ("chr1", 100, CHR1[99:106], "G"), (CHR1, 100, "CACACA", "")
    stop = next(stop for stop in range(180, 200) if CHR1[stop - 1] != CHR1[9])
    yield ("chr1", 10, CHR1[9:stop], CHR1[9]), (CHR1, 10, CHR1[10:stop], "")
    alt = unlike(CHRM[5], CHRM[7])
    yield ("chrM", 6, CHRM[5:8], alt), (CHRM, 5, CHRM[5:8], alt)


def check_against_the_loop(model, **options):
    records, plain = zip(*changes(), strict=True)
    table = jaxdna.score(model, records, GENOME, **options)["table"]
    expected = [slow_score(model, *change, **options) for change in plain]
    assert set(table["status"]) == {"ok"}
    assert np.abs(expected).mean() > 1e-2
    np.testing.assert_allclose(table["score"], expected, atol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_scores_are_those_of_a_slow_loop_over_logits(architecture):
    check_against_the_loop(jaxdna.load(SAVED / architecture, dtype="float32"))


@pytest.mark.parametrize("window", [17, 64])
def test_scores_follow_the_window(model, window):
    check_against_the_loop(model, window=window)


@hypothesis.given(st.text("AC", min_size=2, max_size=14), st.text("AC", max_size=4), st.data())
def test_every_spelling_of_a_haplotype_is_one_change(contig, inserted, data):
    start = data.draw(st.integers(0, len(contig) - 1))
    mutant = contig[:start] + inserted + contig[start + data.draw(st.integers(0, 3)) :]
    hypothesis.assume(mutant and mutant != contig)
    genome = open_reference({"c": contig})
    found = {
        find_changes(Variant("c", left + 1, "", ref, (alt,), ""), genome)[0]
        for left in range(len(contig))
        for right in range(len(contig))
        if (ref := contig[left : len(contig) - right])
        and (alt := mutant[left : max(0, len(mutant) - right)])
        and contig[:left] + alt + contig[len(contig) - right :] == mutant
    }
    [(_, start, ref, alt)] = found
    assert contig[:start] + alt + contig[start + len(ref) :] == mutant


def test_a_deletion_shifts_through_a_long_repeat():
    genome = open_reference({"c": "GT" + "ACG" * 300 + "T"})
    [change] = find_changes(Variant("c", 898, "", "CGAC", ("C",), ""), genome)
    assert change[1:] == (2, "ACG", "")


def test_every_allele_gets_a_score_or_a_reason(model):
    base = at("chr1", 10)
    alts = {
        other(base).lower(): "ok",
        "<DEL>": "symbolic",
        "<*>": "symbolic",
        "*": "spanning_deletion",
        f"{base}]chr2:5]": "breakend",
        f".{base}": "breakend",
        base: "same_as_ref",
        f"{base}N": "unknown_base",
        "R": "unknown_base",
        "-": "invalid_allele",
    }
    others = {
        ("chr1", 10, base, "."): "no_alt",
        ("1", 10, base.lower(), other(base)): "ok",
        ("chr1", 10, other(base), base): "ref_mismatch",
        ("chr1", 10, "N", "<INS>"): "symbolic",
        ("chr1", 10, "-", "A"): "invalid_allele",
        ("chr1", 202, "A", "C"): "unknown_base",
        ("chr1", 0, "A", "C"): "outside_contig",
        ("chr1", 300, at("chr1", 300) + "A", "C"): "outside_contig",
        ("chr9", 10, "A", "C"): "unknown_contig",
        ("MT", 1, CHRM, unlike(CHRM[0], CHRM[-1])): "no_context",
    }
    result = jaxdna.score(model, [("chr1", 10, base, ",".join(alts)), *others], GENOME)
    table = result["table"]
    assert list(table["status"]) == [*alts.values(), *others.values()]
    assert np.isfinite(table["score"]).tolist() == [status == "ok" for status in table["status"]]
    assert table["score"][0] == table["score"][11]
    assert (result["records"], result["alleles"], result["scored"]) == (11, 20, 2)


@pytest.fixture
def passes(monkeypatch):
    """The windows that reach the model."""
    seen, run_windows = [], marginals.run_windows

    def counting(forward, module, variables, windows):
        return run_windows(forward, module, variables, (seen.append(w) or w for w in windows))

    monkeypatch.setattr(marginals, "run_windows", counting)
    return seen


def test_the_alleles_of_a_site_share_a_pass_on_each_strand_in_any_order(model, passes):
    records = [("chr1", pos, at("chr1", pos), alt) for alt in "ACGT" for pos in (150, 7, 90)]
    table = jaxdna.score(model, records, GENOME)["table"]
    assert len(passes) == 6
    assert list(zip(table["pos"], table["alt"], strict=True)) == [record[1::2] for record in records]


def test_records_that_need_no_pass_do_not_pile_up(model, monkeypatch):
    records = [record for snv in snvs(range(1, 9)) for record in [snv, *[("chr9", 1, "A", "C")] * 4]]
    expected = jaxdna.score(model, records, GENOME)["table"]["score"]
    monkeypatch.setattr(marginals, "_MOST_WAITING", 7)
    monkeypatch.setattr(marginals, "_BASES_REMEMBERED", 1024)
    np.testing.assert_allclose(jaxdna.score(model, records, GENOME)["table"]["score"], expected, atol=1e-6)
    items = iter((number, []) for number in range(100))
    next(marginals.marginals(model.module, model.variables, items, 64))
    assert len(list(items)) == 93


def test_scores_default_to_float32_and_keep_a_type_that_was_asked_for(model):
    assert marginals.in_float32(model.module).execution.dtype == "float32"
    asked = model.module.clone(execution=Execution(dtype="bfloat16"))
    assert marginals.in_float32(asked).execution.dtype == "bfloat16"


def test_mutants_are_ranked_by_pseudo_log_likelihood(model):
    sequences = [dna(30), dna(30)[:9] + "N" + dna(30)[10:], dna(27).lower(), dna(80), dna(30)]
    table = jaxdna.score(model, sequences)["table"]
    terms = [
        [slow_log_likelihood(model, sequence.upper(), [i]) for i, base in enumerate(sequence) if base != "N"]
        for sequence in sequences
    ]
    np.testing.assert_allclose(table["pseudo_log_likelihood"], list(map(sum, terms)), atol=1e-4)
    np.testing.assert_allclose(table["score"], [-np.mean(each) for each in terms], atol=1e-5)
    assert table["rank"].tolist() == stats.rankdata(-table["score"], "min").tolist()


def test_agreement_is_scikit_learns_and_each_kind_stands_alone():
    rng = np.random.default_rng(0)
    kinds = np.repeat(["snv", "indel"], [26, 4])
    labels = np.where(kinds == "indel", 1, rng.integers(2, size=30))
    scores = (labels + rng.normal(size=30)).round(1)
    found = agreement([*labels, np.nan, 1], [*scores, 1, np.nan], [*kinds, "snv", "snv"])
    assert (found["labelled"], found["damaging"]) == (30, labels.sum())
    assert found["auroc"] == metrics.roc_auc_score(labels, scores)
    assert found["snv"]["auprc"] == metrics.average_precision_score(labels[:26], scores[:26])
    assert found["intervals"]["auroc"][0] < found["auroc"] < found["intervals"]["auroc"][1]
    assert np.isnan(found["indel"]["auroc"])
    for drawn in rng.integers(30, size=(10, 30)):
        truth = labels[drawn], scores[drawn]
        expected = {"auroc": metrics.roc_auc_score(*truth), "auprc": metrics.average_precision_score(*truth)}
        assert areas_of_draws(labels, scores)(drawn) == pytest.approx(expected)
