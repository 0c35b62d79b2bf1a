"""How well a model predicts masked bases, beside what counting alone achieves."""

import collections
import dataclasses
import functools
import itertools
import math
import zlib
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array, PyTree

from jaxdna.config import Config
from jaxdna.data.masking import IGNORED
from jaxdna.data.neighbours import NeighbourCounts, baseline_scores
from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.batching import OnProgress, apply, run_windows
from jaxdna.tasks.bootstrap import RecordSums
from jaxdna.tasks.inputs import Input, Tape, from_strings
from jaxdna.tasks.masked_bases import masked_base_sums
from jaxdna.tasks.shapes import Lengths, window_lengths
from jaxdna.tasks.windows import Window, places

TABLE_RATES = (0.05, 0.1, 0.2, 0.3, 0.5)
"""Those of HybridMoE's model card."""

Rate = Annotated[float, pydantic.Field(gt=0, le=1)]


class EvaluateOptions(Config):
    mask_rate: tuple[Rate, ...] = pydantic.Field((), max_length=100)
    """The shares of bases to choose, each in a pass of its own; with none, the model's training rate."""
    seed: int = pydantic.Field(0, ge=0)
    cut: pydantic.PositiveInt | None = None
    """Cuts each record into sequences of this many bases."""

    @pydantic.field_validator("mask_rate", mode="wrap")
    @classmethod
    def _one_or_many(cls, rates: Any, validate: pydantic.ValidatorFunctionWrapHandler) -> tuple[float, ...]:
        listed = () if rates is None else [rates] if np.isscalar(rates) else rates
        try:
            return tuple(dict.fromkeys(validate(listed)))
        except pydantic.ValidationError:
            raise ValueError(f"give shares above 0 and up to 1, such as 0.15, not {rates!r}") from None

    def rates(self, module: MaskedModel) -> tuple[float, ...]:
        return self.mask_rate or (module.masking.rate,)


class _Pass:
    """The evaluation at one mask rate."""

    def __init__(self, module: MaskedModel, rate: float, seed: int) -> None:
        self.rate, self._seed, self._tokenizer = rate, seed, module.tokenizer
        self._recipe = dataclasses.replace(module.masking, rate=rate)
        # The baselines are fitted on the bases that the model sees, and scored on those it does not.
        self._seen, self._hidden = NeighbourCounts(module.tokenizer), NeighbourCounts(module.tokenizer)
        self.sums = RecordSums(2 * (1 + 3 * len(module.tokenizer.output_ids)))

    def corrupt(self, window: Window) -> Window:
        # Seeding by content gives a sequence the same masks wherever it is in the input.
        rng = np.random.default_rng([self._seed, zlib.crc32(window.ids.data)])
        masked = self._recipe.corrupt(window.ids, self._tokenizer, rng)
        shown, counted = masked["ids"], window.labels != IGNORED
        chosen = counted & (masked["labels"] != IGNORED)
        is_mask = shown == self._tokenizer.mask_id
        self._seen.add(shown, window.ids, counted & ~chosen & ~is_mask)
        self._hidden.add(shown, window.ids, chosen & is_mask)
        return Window(shown, np.where(chosen, window.ids, IGNORED), window.bases, (window.owner, self))

    def row(self, bases: int) -> dict[str, Any]:
        masked_bases = int(self._hidden.table.sum())
        if not masked_bases:
            raise UserError(
                f"none of the input's {bases:,} bases was masked, so there is nothing to score; "
                "give more sequence of A, C, G and T, or raise the mask rate"
            )
        baselines = baseline_scores(self._seen, self._hidden)
        for scores in baselines.values():
            scores["perplexity"] = math.exp(scores["cross_entropy"])
        return {
            **_figures(self.sums.total),
            "intervals": self.sums.intervals(_figures, seed=self._seed),
            "baselines": baselines,
            "mask_rate": self.rate,
            "masked_bases": masked_bases,
        }


def evaluate(
    module: MaskedModel,
    variables: PyTree,
    sequences: Iterable[str] | Input,
    options: EvaluateOptions,
    on_progress: OnProgress | None = None,
) -> dict[str, Any]:
    """`table` has a row for each rate. The one nearest to the training rate also stands at the top level."""
    source = sequences if isinstance(sequences, Input) else from_strings(sequences)
    passes = [_Pass(module, rate, options.seed) for rate in options.rates(module)]
    counts = collections.Counter({"sequences": 0, "bases": 0})
    clean = _windows(module, source, options.cut, counts)
    corrupted = (one.corrupt(window) for window in clean for one in passes)
    expected = _expected(source, options.cut, module.config.context, len(passes))
    results = run_windows(_forward, module, variables, corrupted, on_progress, expected=expected)
    for _, own in itertools.groupby(results, key=lambda result: result[0].owner[0]):
        totals = dict.fromkeys(passes, np.zeros(1))
        for window, row in own:
            totals[window.owner[1]] = totals[window.owner[1]] + row
        for one, total in totals.items():
            one.sums.add(total)
    table = [one.row(counts["bases"]) for one in passes]
    return {
        **min(table, key=lambda row: abs(row["mask_rate"] - module.masking.rate)),
        **counts,
        "table": table,
    }


def _windows(
    module: MaskedModel, source: Input, cut: int | None, counts: collections.Counter[str]
) -> Iterator[Window]:
    """A window's owner is the number of its sequence."""
    for record in source.sequences:
        tape, step = Tape(record, module.tokenizer), cut or max(record.length, 1)
        for start in range(0, max(record.length, 1), step):
            length = min(step, record.length - start)
            counts.update(sequences=1, bases=length)
            for place in places(length, module.config.context) if length else ():
                yield place.window(tape.read(start + place.start, start + place.stop), counts["sequences"])


def _expected(source: Input, cut: int | None, context: int, passes: int) -> Lengths | None:
    if cut is None or source.lengths is None:
        return source.expected(context, passes)
    whole, rest = np.divmod(source.lengths, cut)
    counts = collections.Counter(window_lengths([cut], context, passes * int(whole.sum())))
    return counts + collections.Counter(window_lengths(rest[rest > 0], context, passes))


def _figures(total: np.ndarray) -> dict[str, float]:
    """From `_forward`'s sums. A bootstrap needs thousands of these, too many for scikit-learn's checks."""
    figures: dict[str, float] = {}
    for prefix, sums in zip(("", "chosen_"), total.reshape(2, -1), strict=True):
        true, predicted, right = sums[1:].reshape(3, -1)
        if count := true.sum():
            present = true + predicted > 0
            figures |= {
                f"{prefix}cross_entropy": float(sums[0] / count),
                f"{prefix}perplexity": float(np.exp(min(sums[0] / count, 700))),
                f"{prefix}accuracy": float(right.sum() / count),
                f"{prefix}macro_f1": float(np.mean(2 * right[present] / (true + predicted)[present])),
            }
    return figures


def _forward(module: MaskedModel, variables: PyTree, ids: Array, labels: Array) -> Array:
    """At the mask tokens, then at all chosen bases: the loss, and each class's true, predicted and right."""
    tokenizer, logits = module.tokenizer, apply(module, variables, ids).logits
    rows = (array[:, None] for array in (logits, ids, labels))
    losses = jax.vmap(functools.partial(masked_base_sums, tokenizer=tokenizer))(*rows)
    classes = np.asarray(tokenizer.output_ids, np.int32)
    true = labels[..., None] == classes[None, None]
    predicted = jnp.argmax(logits[..., classes], axis=-1)[..., None] == jnp.arange(len(classes))[None, None]
    hits = jnp.concatenate([true, predicted, true & predicted], axis=-1)
    chosen, sums = labels != IGNORED, []
    for name, where in (("masked", chosen & (ids == tokenizer.mask_id)), ("chosen", chosen)):
        sums += [losses[f"{name}_loss"][:, None], jnp.sum(hits & where[..., None], axis=1, dtype=jnp.float32)]
    return jnp.concatenate(sums, axis=-1)
