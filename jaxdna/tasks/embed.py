"""Embeddings of sequences of any length."""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxdna.config import Config
from jaxdna.data.masking import IGNORED
from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.batching import OnProgress, apply, run_windows
from jaxdna.tasks.inputs import Input, Tape, from_strings
from jaxdna.tasks.windows import Window, places

Results = Iterable[tuple[Window, np.ndarray]]


class EmbedOptions(Config):
    pool: Literal["mean", "max", "none"] = "mean"
    layer: int | None = None
    """Counted from 0, or from the end if negative. None is the output of the final norm."""
    strand: Literal["forward", "reverse", "both"] = "forward"

    @property
    def strands(self) -> tuple[str, ...]:
        return ("forward", "reverse") if self.strand == "both" else (self.strand,)


class Rows(NamedTuple):
    """A sequence's one pooled row, or the rows of its bases from `start` on."""

    number: int
    id: str
    start: int
    values: Float[np.ndarray, "rows width"]


def embed(
    module: MaskedModel,
    variables: PyTree,
    sequences: Iterable[str],
    options: EmbedOptions,
    on_progress: OnProgress | None = None,
) -> Iterator[np.ndarray]:
    """A float32 (width,) array for each clean, non-empty sequence; unpooled, (length, width)."""
    rows = embed_rows(module, variables, from_strings(sequences), options, on_progress)
    return (embedding for _, embedding in whole_embeddings(rows, options))


def whole_embeddings(rows: Iterable[Rows], options: EmbedOptions) -> Iterator[tuple[str, np.ndarray]]:
    """Each sequence's id and embedding."""
    for (_, name), own in itertools.groupby(rows, operator.itemgetter(0, 1)):
        values = np.concatenate([part.values for part in own])
        yield name, values if options.pool == "none" else values[0]


def embed_rows(
    module: MaskedModel,
    variables: PyTree,
    source: Input,
    options: EmbedOptions,
    on_progress: OnProgress | None = None,
) -> Iterator[Rows]:
    """The embeddings in order, never more than a window's at a time."""
    results = run_windows(
        functools.partial(_forward, pool=options.pool, layer=options.layer),
        module,
        variables,
        _windows(module, source, options),
        on_progress,
        expected=source.expected(module.config.context, len(options.strands)),
        values_per_base=_widest(variables) if options.pool == "none" else 1,
    )
    join = _each_base if options.pool == "none" else _pooled
    for (number, name), own in itertools.groupby(results, key=lambda result: result[0].owner[:2]):
        start = 0
        for values in join(own, options):
            yield Rows(number, name, start, values)
            start += len(values)


def embedding_width(module: MaskedModel, variables: PyTree, layer: int | None) -> int:
    ids = jnp.zeros((1, 8), jnp.int32)
    return jax.eval_shape(lambda variables: _states(module, variables, ids, layer), variables).shape[-1]


def _widest(variables: PyTree) -> int:
    """A bound on any layer's width, which `embedding_width` would have to trace the model for."""
    return max(max(np.shape(leaf), default=1) for leaf in jax.tree.leaves(variables))


def _windows(module: MaskedModel, source: Input, options: EmbedOptions) -> Iterator[Window]:
    """Both strands are walked from the sequence's start, so that it is read only once."""
    complement, context = np.asarray(module.tokenizer.complement, np.int32), module.config.context
    for number, sequence in enumerate(source.sequences):
        tape, length = Tape(sequence, module.tokenizer), sequence.length
        for place, opposite in zip(places(length, context), places(length, context, True), strict=True):
            mirror = opposite.mirrored(length)
            start = min(place.start, mirror.start)
            ids = tape.read(start, max(place.stop, mirror.stop))
            if "forward" in options.strands:
                own = ids[place.start - start : place.stop - start]
                yield place.window(own, (number, sequence.id, "forward"))
            if "reverse" in options.strands:
                own = complement[ids[mirror.start - start : mirror.stop - start][::-1]]
                yield opposite.window(own, (number, sequence.id, "reverse"))


def _pooled(results: Results, options: EmbedOptions) -> Iterator[np.ndarray]:
    combine = np.maximum if options.pool == "max" else np.add
    totals: dict[str, np.ndarray] = {}
    bases = 0
    for window, row in results:
        strand = window.owner[2]
        totals[strand] = combine(totals[strand], row) if strand in totals else row.astype(np.float64)
        bases += window.bases
    divisor = 1 if options.pool == "max" else bases / len(totals)
    yield _mean([(total / divisor).astype(np.float32) for total in totals.values()])[None]


def _each_base(results: Results, options: EmbedOptions) -> Iterator[np.ndarray]:
    """The strands' windows end a base or so apart, so what one is ahead by waits for the other."""
    waiting: dict[str, np.ndarray] = {}
    for window, row in results:
        strand, states = window.owner[2], row[window.own]
        states = states if strand == "forward" else states[::-1]
        waiting[strand] = np.concatenate([waiting.get(strand, states[:0]), states])
        if ready := min(len(waiting.get(name, ())) for name in options.strands):
            yield _mean([states[:ready] for states in waiting.values()])
            waiting = {name: states[ready:] for name, states in waiting.items()}


def _mean(strands: list[np.ndarray]) -> np.ndarray:
    return strands[0] if len(strands) == 1 else (strands[0] + strands[1]) / 2


def _forward(
    module: MaskedModel, variables: PyTree, ids: Array, labels: Array, pool: str, layer: int | None
) -> Array:
    states = _states(module, variables, ids, layer)
    counts = (labels != IGNORED)[..., None]
    if pool == "max":
        return jnp.max(jnp.where(counts, states, -jnp.inf), axis=1)
    return jnp.sum(jnp.where(counts, states, 0.0), axis=1) if pool == "mean" else states


def _states(
    module: MaskedModel, variables: PyTree, ids: Array, layer: int | None
) -> Float[Array, "batch length width"]:
    output = apply(module, variables, ids, keep_layers=layer is not None)
    if layer is None:
        return output.hidden.astype(jnp.float32)
    count = len(output.layers)
    if not -count <= layer < count:
        raise UserError(
            f"this model has no layer {layer}; choose 0 to {count - 1}, or -{count} to -1 from the end"
        )
    return output.layers[f"layer.{layer % count}"].astype(jnp.float32)
