"""A tokenizer in the files of Hugging Face's `tokenizers`, which need no code of ours."""

from typing import Any

from jaxdna.data.alphabet import BASES, MASK
from jaxdna.data.tokenizer import Tokenizer

PAD = "<pad>"


def tokenizer_files(tokenizer: Tokenizer, context: int) -> dict[str, dict[str, Any]]:
    """The content of each JSON file. Byte-pair encoding with no merges gives one token for each letter."""
    special = {tokenizer.pad_id: PAD, tokenizer.mask_id: MASK}
    tokens = {i: tokenizer.decode([i]) for i in range(tokenizer.vocabulary_size)} | special
    spellings = {base.lower(): base for base in BASES.decode().replace("N", "")}
    if tokenizer.reads_u_as_t:
        spellings |= {"u": "T", "U": "T"}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    return {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [{"id": i, "content": token, **flags} for i, token in sorted(special.items())],
            "normalizer": {
                "type": "Sequence",
                "normalizers": [
                    {"type": "Replace", "pattern": {"String": letter}, "content": base}
                    for letter, base in spellings.items()
                ],
            },
            "decoder": {"type": "Fuse"},
            "model": {
                "type": "BPE",
                "unk_token": "N",
                "fuse_unk": False,
                "vocab": {token: i for i, token in tokens.items()},
                "merges": [],
            },
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "pad_token": PAD,
            "mask_token": MASK,
            "model_max_length": context,
            "model_input_names": ["input_ids", "attention_mask"],
            "clean_up_tokenization_spaces": False,
        },
    }
