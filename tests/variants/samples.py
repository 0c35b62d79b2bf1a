"""A small genome, a model that compiles at once, and the scores' definitions as slow loops."""

import csv

import jax.numpy as jnp
import numpy as np

import jaxdna
from jaxdna.data.masking import BASE_MASKING
from jaxdna.data.tokenizer import BASE_TOKENIZER
from jaxdna.models.base import MaskedModel, ModelConfig, ModelOutput
from tests.api.samples import dna

GENOME = {
    "chr1": dna(99) + "GCACACAT" + dna(93, 1) + "NNNN" + dna(96, 2),
    "chrM": dna(20, 3),
}
PAIRS = dict(zip("ACGTN", "TGCAN", strict=True)) | {"<mask>": "<mask>"}
HEADER = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"


class Neighbourly(MaskedModel):
    """Its logits depend on the two bases on each side, and on the place in the window."""

    tokenizer = BASE_TOKENIZER
    masking = BASE_MASKING

    def __call__(self, ids, *, keep_layers=False):
        table, length = self.get_variable("params", "table"), ids.shape[1]
        padded = jnp.pad(ids, ((0, 0), (2, 2)), constant_values=self.tokenizer.pad_id)
        states = sum(table[shift][padded[:, shift : shift + length]] for shift in range(5))
        states = jnp.tanh(states) * (1 + jnp.arange(length, dtype=jnp.float32)[None, :, None] / 64)
        return ModelOutput(states, states, {}, {}, {})


def neighbourly():
    table = np.random.default_rng(0).normal(0, 0.5, (5, 7, 7)).astype(np.float32)
    return jaxdna.Model(
        Neighbourly(ModelConfig(architecture="neighbourly", context=64)), {"params": {"table": table}}
    )


def at(contig, pos, length=1):
    return GENOME[contig][pos - 1 : pos - 1 + length]


def other(base):
    return "CGTA"["ACGT".index(base)]


def snvs(positions, contig="chr1"):
    return [(contig, pos, at(contig, pos), other(at(contig, pos))) for pos in positions]


def vcf_text(variants, infos=None):
    infos = infos or ["."] * len(variants)
    lines = (
        f"{c}\t{p}\tv{p}\t{r}\t{a}\t.\t.\t{i}\n" for (c, p, r, a), i in zip(variants, infos, strict=True)
    )
    return HEADER + "".join(lines)


def read_tsv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def slow_log_likelihood(model, sequence, masked, window=64):
    """Of the bases at `masked`, hidden together in a window around them: the mean of the two strands."""
    start = (masked[0] + masked[-1] + 1) // 2 - window // 2
    start = max(0, min(start, len(sequence) - window))
    tokens = ["<mask>" if i in masked else base for i, base in enumerate(sequence)][start : start + window]
    [forward] = model.logits("".join(tokens))
    [reverse] = model.logits("".join(PAIRS[token] for token in reversed(tokens)))
    total = 0.0
    for i in masked:
        for logits, base in ((forward[i - start], sequence[i]), (reverse[start - i - 1], PAIRS[sequence[i]])):
            chances = np.exp(logits[model.tokenizer.encode("ACGT")].astype(float))
            total += np.log(chances["ACGT".index(base)] / chances.sum()) / 2
    return total


def slow_score(model, contig, start, ref, alt, window=64):
    """Of replacing `ref` at `start` (from 0) in a whole contig. The two share no first or last base."""
    assert contig[start : start + len(ref)] == ref
    score = 0.0
    for sign, allele in ((1, ref), (-1, alt)):
        haplotype = contig[:start] + allele + contig[start + len(ref) :]
        if len(ref) == len(alt) <= 8:
            passes = [[start + i for i in range(len(ref)) if ref[i] != alt[i]]]
        else:
            beside = [start - 1 - i for i in range(3)] + [start + len(allele) + i for i in range(3)]
            passes = [[i] for i in beside if 0 <= i < len(haplotype) and haplotype[i] != "N"]
        score += sign * sum(slow_log_likelihood(model, haplotype, masked, window) for masked in passes)
    return score
