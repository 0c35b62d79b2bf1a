import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdna.data.genes import Span
from jaxdna.tasks.genes.decoder import LONGEST_OVERLAP, consistent
from jaxdna.tasks.genes.scoring import score_genes
from tests.genes.samples import decoded, other_strand, random_gene, random_genome, spans, true_scores

SEEDS = st.integers(0, 10**6)


@given(SEEDS, st.sampled_from([11, 4]))
@settings(max_examples=20)
def test_true_labels_give_back_their_genes(seed, table):
    text, genes = random_genome(seed, table=table)
    calls = decoded(text, true_scores(text, genes, table), table=table)
    assert spans(calls) == genes
    assert not calls.open_start.any() and not calls.open_stop.any()


def test_genes_that_overlap_on_either_strand_are_all_found():
    random = np.random.default_rng(0)
    first = random_gene(random, 50)[:-3] + "AAATGA"
    second = "ATGAAA" + random_gene(random, 50)[3:-3] + "TTACTTTAG"
    third = random_gene(random, 50)[:-3] + "CTAAAGTAA"
    # The first two share ATGA, and the last two their nine last bases.
    text = "CC" + first[:-4] + second[:-9] + other_strand(third) + "CC"
    start = 2 + len(first) - 4
    genes = [
        Span("c", 2, 2 + len(first), "+"),
        Span("c", start, start + len(second), "+"),
        Span("c", len(text) - 2 - len(third), len(text) - 2, "-"),
    ]
    assert genes[0].stop > genes[1].start and genes[1].stop > genes[2].start
    assert spans(decoded(text, true_scores(text, genes))) == genes


@given(SEEDS, st.floats(0, 1))
@settings(max_examples=30)
def test_a_circle_has_the_same_genes_wherever_it_is_cut(seed, share):
    text, genes = random_genome(seed, genes=3)
    cut = int(share * len(text))
    moved = sorted(
        x._replace(start=(x.start - cut) % len(text), stop=(x.start - cut) % len(text) + x.stop - x.start)
        for x in genes
    )
    text = text[cut:] + text[:cut]
    assert spans(decoded(text, true_scores(text, moved), circular=True)) == moved


@pytest.mark.parametrize("strand", "+-")
@pytest.mark.parametrize("offset", range(3))
def test_a_contig_within_a_gene_gives_its_whole_codons(strand, offset):
    text = random_gene(np.random.default_rng(1), 200)
    text = text if strand == "+" else other_strand(text)
    scores = true_scores(text, [Span("c", 0, len(text), strand)])
    first, last = 30 + offset, len(text) - 30 - offset
    calls = decoded(text[first:last], scores[..., first:last])
    skipped = -offset % 3
    assert spans(calls) == [Span("c", skipped, last - first - skipped, strand)]
    assert calls.open_start.all() and calls.open_stop.all()


@pytest.mark.parametrize(("unknown", "pieces"), [(9, [(3, 609)]), (30, [(3, 300), (330, 609)])])
def test_a_gap_splits_a_gene_and_a_few_unknown_bases_do_not(unknown, pieces):
    text = "TAA" + random_gene(np.random.default_rng(2), 200) + "CC"
    scores = true_scores(text, [Span("c", 3, 609, "+")])
    calls = decoded(text[:300] + "N" * unknown + text[300 + unknown :], scores)
    assert [x[1:3] for x in spans(calls)] == pieces
    assert calls.open_stop.tolist() == calls.open_start.tolist()[::-1] == [True, False][-len(pieces) :]


@pytest.mark.parametrize("text", ["A", "N" * 100, "TAA" * 40])
@pytest.mark.parametrize("circular", [False, True])
def test_a_contig_with_no_gene_gives_none(text, circular):
    assert spans(decoded(text, true_scores(text, []), circular)) == []


@given(st.lists(st.tuples(st.integers(0, 900), st.integers(130, 500), st.integers(1, 9)), max_size=7))
def test_the_chosen_genes_are_the_best_set_that_fits(rows):
    start, size, gain = np.array(rows, int).reshape(-1, 3).T
    stop = start + size

    def fits(chosen):
        pairs = itertools.combinations(chosen, 2)
        return all(min(stop[a], stop[b]) - max(start[a], start[b]) <= LONGEST_OVERLAP for a, b in pairs)

    sets = (x for count in range(len(rows) + 1) for x in itertools.combinations(range(len(rows)), count))
    chosen = consistent(start, stop, gain)
    assert fits(chosen)
    assert gain[chosen].sum() == max(gain[list(x)].sum() for x in sets if fits(x))


def test_the_three_kinds_of_match():
    known = [Span("c", 1000 * i, 1000 * i + 400, "+-"[i % 2]) for i in range(5)]
    found = [
        known[0],
        known[1]._replace(stop=1300),  # The stop codon, and just three quarters.
        known[2]._replace(start=2101),  # The stop codon alone.
        known[3]._replace(strand="+"),
    ]
    scores = score_genes(found, known, {"c": 9000})
    assert scores["exact"] == {"precision": 1 / 4, "recall": 1 / 5, "f1": 2 / 9}
    assert [scores[match]["recall"] for match in ("75%", "stop")] == [2 / 5, 3 / 5]


def test_a_known_gene_pairs_with_one_found_gene_only():
    found = [Span("c", 0, 400, "+"), Span("c", 30, 400, "+")]
    assert {x["precision"] for x in score_genes(found, found[:1], {"c": 900}).values()} == {0.5}


def test_genes_match_across_the_origin():
    scores = score_genes([Span("c", 10, 400, "+")], [Span("c", 980, 1400, "+")], {"c": 1000})
    assert [x["f1"] for x in scores.values()] == [0, 1, 1]


@pytest.mark.parametrize(("examples", "start"), [(0, 0), (300, 30)])
def test_a_genomes_own_binding_site_settles_a_close_call(examples, start):
    """Each gene has a rival start 30 bases before its own. The network leans to the last one's rival."""
    random = np.random.default_rng(0)
    filler = ["".join(random.choice(list("AC"), 9)) for _ in range(2 * examples + 2)]
    units = [
        f"{filler[i]}ACCACCTAAATG{filler[-i - 1]}CCCAGGAGGTCACAC".ljust(48, "C") + random_gene(random, 40)
        for i in range(examples + 1)
    ]
    size, text = len(units[0]), "".join(units)
    genes = [Span("c", i + 48, i + size, "+") for i in range(0, len(text), size)]
    scores = true_scores(text, genes)
    scores[0, 1, 18::size] = -4
    scores[0, 1, [genes[-1].start - 30, genes[-1].start]] = 0.1, -0.1
    assert spans(decoded(text, scores))[-1].start == genes[-1].start - 30 + start
