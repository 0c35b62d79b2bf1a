"""Embeddings of sequences of any length."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxdna.config import Config
from jaxdna.data.masking import IGNORED
from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.batching import OnProgress, apply, run_windows
from jaxdna.tasks.windows import Window, windows


class EmbedOptions(Config):
    pool: Literal["mean", "max", "none"] = "mean"
    layer: int | None = None
    """Counted from 0, or from the end if negative. None is the output of the final norm."""
    strand: Literal["forward", "reverse", "both"] = "forward"

    @property
    def strands(self) -> tuple[str, ...]:
        return ("forward", "reverse") if self.strand == "both" else (self.strand,)


def embed(
    module: MaskedModel,
    variables: PyTree,
    sequences: Iterable[str],
    options: EmbedOptions,
    on_progress: OnProgress | None = None,
) -> Iterator[np.ndarray]:
    """A float32 (width,) array for each clean, non-empty sequence; unpooled, (length, width)."""
    forward = functools.partial(_forward, pool=options.pool, layer=options.layer)
    results = run_windows(forward, module, variables, _windows(module, sequences, options), on_progress)
    by_strand = (
        _join(parts, options.pool, strand)
        for (_, strand), parts in itertools.groupby(results, key=lambda result: result[0].owner)
    )
    for first in by_strand:
        yield (first + next(by_strand)) / 2 if options.strand == "both" else first


def embedding_width(module: MaskedModel, variables: PyTree, layer: int | None) -> int:
    ids = jnp.zeros((1, 8), jnp.int32)
    return jax.eval_shape(lambda variables: _states(module, variables, ids, layer), variables).shape[-1]


def _windows(module: MaskedModel, sequences: Iterable[str], options: EmbedOptions) -> Iterator[Window]:
    complement = np.asarray(module.tokenizer.complement, np.int32)
    for index, sequence in enumerate(sequences):
        ids = module.tokenizer.encode(sequence)
        for strand in options.strands:
            strand_ids = ids if strand == "forward" else complement[ids[::-1]]
            yield from windows(strand_ids, module.config.context, owner=(index, strand))


def _join(parts: Iterable[tuple[Window, np.ndarray]], pool: str, strand: str) -> np.ndarray:
    """One strand's embedding from its windows' results."""
    if pool == "none":
        states = np.concatenate([row[np.flatnonzero(window.labels != IGNORED)] for window, row in parts])
        return states if strand == "forward" else states[::-1].copy()
    if pool == "max":
        return functools.reduce(np.maximum, (row for _, row in parts))
    total, bases = np.zeros(()), 0
    for window, row in parts:
        total, bases = total + row, bases + window.bases
    return (total / bases).astype(np.float32)


@functools.partial(jax.jit, static_argnames=("module", "pool", "layer"))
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
