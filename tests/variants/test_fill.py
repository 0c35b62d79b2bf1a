import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import jaxdna
from jaxdna.tasks.windows import places
from tests.api.samples import ARCHITECTURES, SAVED, dna, reverse_complement
from tests.variants.samples import GENOME, read_tsv


def probabilities(result):
    return np.stack([result["table"][base] for base in "ACGT"], axis=1)


def from_logits(model, sequence):
    [logits] = model.logits(sequence)
    masked = model.tokenizer.encode(sequence) == model.tokenizer.mask_id
    return softmax(logits[masked][:, model.tokenizer.encode("ACGT")], axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_probabilities_are_the_softmax_of_the_logits(architecture):
    model, sequence = jaxdna.load(SAVED / architecture), f"<mask>{dna(30)}<mask><mask>{dna(9)}"
    np.testing.assert_allclose(
        probabilities(jaxdna.fill(model, sequence)), from_logits(model, sequence), atol=1e-5
    )


def test_n_is_filled_only_where_there_is_no_mask(model):
    result = jaxdna.fill(model, ["acNgu<MASK>A", "ACGT", "nCGTNA"])
    table = result["table"]
    assert list(zip(table["id"], table["pos"], strict=True)) == [
        ("sequence1", 6),
        ("sequence3", 1),
        ("sequence3", 5),
    ]
    expected = np.concatenate([from_logits(model, text) for text in ("ACNGT<mask>A", "<mask>CGT<mask>A")])
    np.testing.assert_allclose(probabilities(result), expected, atol=1e-6)
    assert list(table["base"]) == ["ACGT"[best] for best in expected.argmax(axis=1)]


def test_both_strands_are_averaged(model):
    sequence = f"{dna(9)}N{dna(20)}NN"
    forward, reverse = (
        probabilities(jaxdna.fill(model, s)) for s in (sequence, reverse_complement(sequence))
    )
    both = probabilities(jaxdna.fill(model, sequence, strand="both"))
    np.testing.assert_allclose(both, (forward + reverse[::-1, ::-1]) / 2, atol=1e-6)


def test_each_mask_of_a_long_sequence_is_filled_once(model):
    sequence = "".join("N" if i % 7 == 0 and not 60 < i < 200 else base for i, base in enumerate(dna(300)))
    result = jaxdna.fill(model, {"long": sequence})
    assert result["table"]["pos"].tolist() == [i + 1 for i, base in enumerate(sequence) if base == "N"]
    *_, (start, first, _, stop) = places(300, 64)
    count = sequence[first:].count("N")
    expected = from_logits(model, sequence[start:stop].replace("N", "<mask>"))
    np.testing.assert_allclose(probabilities(result)[-count:], expected[-count:], atol=1e-6)


def test_a_region_is_masked_in_its_context(command, model):
    assert command("fill", "genome.fa", "--region", "1:191-194", "--out", "out.tsv")[0] == 0
    rows, contig = read_tsv(Path("out.tsv")), GENOME["chr1"]
    assert [(row["id"], int(row["pos"])) for row in rows] == [("chr1", pos) for pos in range(191, 195)]
    expected = from_logits(model, contig[160:190] + "<mask>" * 4 + contig[194:224])
    np.testing.assert_allclose([[float(row[base]) for base in "ACGT"] for row in rows], expected, atol=1e-6)


def test_the_command_prints_a_table_or_json(command):
    assert " ".join(command("fill", "ACG<mask>T")[1].split()).startswith("id pos base A C G T sequence1 4 ")
    rows = json.loads(command("fill", "genome.fa", "--json")[1])["rows"]
    assert [row["pos"] for row in rows] == [201, 202, 203, 204]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["ACGT"], "No base is masked"),
        (["data"], "data does not exist"),
        (["AC<mask>E"], "protein"),
        (["ACN", "genome.fa"], "one kind or the other"),
    ],
)
def test_mistakes_are_named(command, inputs, message):
    status, _, errors = command("fill", *inputs)
    assert status == 1 and message in errors
