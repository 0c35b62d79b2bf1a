import numpy as np
import pytest

from jaxdna.data.alphabet import clean_sequence
from jaxdna.data.masking import BASE_MASKING, HYBRIDMOE_MASKING, IGNORED
from jaxdna.data.tokenizer import BASE_TOKENIZER, HYBRIDMOE_TOKENIZER
from jaxdna.errors import UserError


def test_base_tokenizer():
    ids = BASE_TOKENIZER.encode("ACGTNacgur<mask>é")
    assert ids.dtype == np.int32
    assert ids.tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 5, 4]
    assert BASE_TOKENIZER.decode([*ids, 6, 6]) == "ACGTNACGTN<mask>N"
    assert BASE_TOKENIZER.complement == (3, 2, 1, 0, 4, 5, 6)


def test_hybridmoe_reads_u_as_t_only_after_cleaning():
    encode = HYBRIDMOE_TOKENIZER.encode
    assert encode("acgtNryk-").tolist() == [10, 11, 12, 13, 14, 14, 14, 14, 14]
    assert encode("U<mask>").tolist() == [14, 2]
    assert encode(clean_sequence("u <MASK>\r\n")).tolist() == [13, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("MKVLAAGIV", "'L' at position 4.*protein"),
        ("AC<mask>G7", "'7' at position 5"),
        ("ACé", "'é' at position 3"),
        ("AC\0", "position 3"),
        (" \n", "empty"),
        (b"ACGT", "not bytes"),
    ],
)
def test_text_that_is_not_dna_is_refused(text, cause):
    with pytest.raises(UserError, match=f"sequence 3.*{cause}"):
        clean_sequence(text, "sequence 3")


@pytest.mark.parametrize(
    ("recipe", "tokenizer", "rate", "classes"),
    [(BASE_MASKING, BASE_TOKENIZER, 0.15, 4), (HYBRIDMOE_MASKING, HYBRIDMOE_TOKENIZER, 0.2, 5)],
)
def test_masking_follows_the_recipe(recipe, tokenizer, rate, classes):
    a, *_, n = tokenizer.base_ids
    ids = np.repeat(np.array([[a], [n], [tokenizer.pad_id]], np.int32), 400_000, axis=1)
    batch = recipe.corrupt(ids, tokenizer, np.random.default_rng(0))
    chosen = batch["labels"] != IGNORED

    assert chosen.mean(axis=1) == pytest.approx([rate, rate * (classes == 5), 0], abs=0.003)
    assert np.array_equal(batch["labels"][chosen], ids[chosen])
    assert np.array_equal(batch["ids"][~chosen], ids[~chosen])
    expected = np.zeros(tokenizer.vocabulary_size)
    expected[list(tokenizer.base_ids[:classes])] = 0.1 / classes
    expected[[a, tokenizer.mask_id]] += 0.1, 0.8
    shown = batch["ids"][0, chosen[0]]
    assert np.bincount(shown, minlength=len(expected)) / len(shown) == pytest.approx(expected, rel=0.1)
