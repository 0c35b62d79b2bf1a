"""One token for each base."""

import dataclasses
import functools

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxdna.data.alphabet import BASES, MASK


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """Maps letters to ids, with no start or end token. It refuses nothing: see `alphabet.clean_sequence`."""

    vocabulary_size: int
    pad_id: int
    mask_id: int
    base_ids: tuple[int, int, int, int, int]
    """A, C, G, T and N."""
    output_ids: tuple[int, ...]
    """The ids that the softmax covers."""
    reads_u_as_t: bool

    @functools.cached_property
    def complement(self) -> tuple[int, ...]:
        """The id on the other strand, for each id. N, mask and pad are their own."""
        a, c, g, t, _ = self.base_ids
        pairs = {a: t, c: g, g: c, t: a}
        return tuple(pairs.get(token, token) for token in range(self.vocabulary_size))

    @functools.cached_property
    def _id_of_byte(self) -> NDArray[np.int32]:
        table = np.full(256, self.base_ids[-1], np.int32)
        for letters in (BASES, BASES.lower()):
            table[list(letters)] = self.base_ids
        if self.reads_u_as_t:
            table[list(b"Uu")] = table[ord("T")]
        table[_MASK_BYTE[0]] = self.mask_id
        return table

    def encode(self, sequence: str) -> NDArray[np.int32]:
        """The ids of `sequence`, in either case. `<mask>` is one token; other letters become N."""
        letters = sequence.encode("ascii", errors="replace").replace(MASK.encode(), _MASK_BYTE)
        return self._id_of_byte[np.frombuffer(letters, np.uint8)]

    def decode(self, ids: ArrayLike) -> str:
        """The text of one row of ids, without its padding. An id with no letter shows as `<7>`."""
        names = {**dict(zip(self.base_ids, BASES.decode(), strict=True)), self.mask_id: MASK, self.pad_id: ""}
        return "".join(names.get(token, f"<{token}>") for token in np.asarray(ids).tolist())


# Outside ASCII, so that no letter of the input can be taken for it.
_MASK_BYTE = b"\xff"

BASE_TOKENIZER = Tokenizer(
    vocabulary_size=7,
    pad_id=6,
    mask_id=5,
    base_ids=(0, 1, 2, 3, 4),
    output_ids=tuple(range(7)),
    reads_u_as_t=True,
)
HYBRIDMOE_TOKENIZER = Tokenizer(
    vocabulary_size=64,
    pad_id=1,
    mask_id=2,
    base_ids=(10, 11, 12, 13, 14),
    output_ids=(10, 11, 12, 13, 14),
    reads_u_as_t=False,
)
