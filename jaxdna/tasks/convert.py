"""Converting a checkpoint to PyTorch or to JAX, and checking the result."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from jaxdna.atomic import check_vacant
from jaxdna.checkpoints import load_checkpoint, save_model
from jaxdna.checkpoints.checkpoint import Checkpoint
from jaxdna.checkpoints.exporting import ExportOptions, OnProgress, export_model
from jaxdna.models.base import ModelConfig
from jaxdna.tasks import verify as verification

Source = str | os.PathLike[str]


def to_torch(
    source: Source,
    target: Path,
    options: ExportOptions,
    verify: bool = False,
    ignore_tensors: Sequence[str] = (),
    on_progress: OnProgress | None = None,
) -> dict[str, Any]:
    options.destination(target)
    config, variables, head = _read(source, verify, ignore_tensors)
    written = export_model(target, config, variables, options, on_progress, head)
    result = _summary(config, variables, written)
    if verify:
        # JAX gets the same rounded weights, or rounding would hide any fault smaller than itself.
        for leaf in (
            jax.tree.leaves((variables["params"], head and head.params)) if options.dtype != "float32" else ()
        ):
            leaf[...] = leaf.astype(jnp.dtype(options.dtype))
        if written.is_dir():
            theirs = verification.exported_model(config, written, head)
        else:
            theirs = verification.torch_model(*load_checkpoint(written))
        result["verify"] = verification.compare(config, variables, theirs, head)
    return result


def to_jax(
    source: Source, target: Path, verify: bool = False, ignore_tensors: Sequence[str] = ()
) -> dict[str, Any]:
    target = target.expanduser()
    check_vacant(target)
    config, variables, head = _read(source, verify, ignore_tensors)
    save_model(target, config, variables, head)
    result = _summary(config, variables, target)
    if verify:
        # The table is reversible, so these are the source's own tensors under their own names.
        theirs = verification.torch_model(config, variables, head)
        del variables
        config, variables, head = load_checkpoint(target)
        result["verify"] = verification.compare(config, variables, theirs, head)
    return result


def _read(source: Source, verify: bool, ignore_tensors: Sequence[str]) -> Checkpoint:
    if verify:
        verification.check_libraries()
    return load_checkpoint(source, ignore_tensors)


def _summary(config: ModelConfig, variables: PyTree, written: Path) -> dict[str, Any]:
    files = written.iterdir() if written.is_dir() else [written]
    return {
        "architecture": config.architecture,
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(variables["params"])),
        "bytes": sum(file.stat().st_size for file in files),
        "out": str(written),
    }
