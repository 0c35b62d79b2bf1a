"""What simple counting achieves on the held-out batches, to judge a model's loss by."""

from collections.abc import Sequence

from jaxdna.data.corpus import Corpus
from jaxdna.data.masking import Batch
from jaxdna.data.neighbours import NeighbourCounts, baseline_scores
from jaxdna.data.pipeline import WindowStream
from jaxdna.data.tokenizer import Tokenizer

_SAMPLED_BASES = 4_000_000
_SAMPLED_WINDOWS = 30_000


def baseline_losses(corpus: Corpus, batches: Sequence[Batch], tokenizer: Tokenizer) -> dict[str, float]:
    """Cross-entropies in nats at the positions that show the mask token; empty if there are none.

    `base_frequencies` knows no context. `neighbours` looks up the three bases on each side as the
    model sees them, corrupted. Both are fitted on a sample of the training windows.
    """
    scored = NeighbourCounts(tokenizer)
    for batch in batches:
        scored.add(batch["ids"], batch["labels"], batch["ids"] == tokenizer.mask_id)
    if not scored.table.any():
        return {}

    one_epoch = sum(len(source.training) for source in corpus.sources)
    rows = min(one_epoch, _SAMPLED_WINDOWS, -(-_SAMPLED_BASES // corpus.length))
    ids = WindowStream(corpus, tokenizer, seed=0, reverse_complement_rate=0.5).read(0, rows)
    fitted = NeighbourCounts(tokenizer)
    fitted.add(ids, ids, ids != tokenizer.pad_id)
    return {name: scores["cross_entropy"] for name, scores in baseline_scores(fitted, scored).items()}
