"""Telling which kind of checkpoint a path or a hub id holds."""

import os
from collections.abc import Sequence
from pathlib import Path

from jaxtyping import PyTree

from jaxdna import presets
from jaxdna.checkpoints import hub, importing, model_folder
from jaxdna.checkpoints.checkpoint import Checkpoint
from jaxdna.checkpoints.hugging_face import CONFIG
from jaxdna.checkpoints.model_folder import MANIFEST
from jaxdna.errors import UserError
from jaxdna.models.base import ModelConfig
from jaxdna.shipped import shipped_models

_KINDS = "a model folder, a run's folder, a Hugging Face folder or an LDARNet .pt file"


def load_model(
    source: str | os.PathLike[str], ignore_tensors: Sequence[str] = ()
) -> tuple[ModelConfig, PyTree]:
    """A checkpoint's config and variables, without any head."""
    return load_checkpoint(source, ignore_tensors)[:2]


def load_checkpoint(source: str | os.PathLike[str], ignore_tensors: Sequence[str] = ()) -> Checkpoint:
    """A checkpoint in any format that we read, as NumPy arrays."""
    path = Path(source).expanduser()
    if path.is_dir():
        return _read_folder(path, ignore_tensors)
    if path.is_file() and path.name in (MANIFEST, CONFIG):
        return _read_folder(path.parent, ignore_tensors)
    if path.is_file() and path.suffix == ".safetensors":
        raise UserError(f"{path} holds only weights; give the folder that holds it and its config")
    if path.is_file():
        return _read_ldarnet(path)
    if shipped := shipped_models().get(str(source)):
        return model_folder.read_checkpoint(shipped)
    if str(path) in presets.names():
        raise UserError(
            f"{path} is a preset, which has no weights; train it with `jaxdna pretrain {path} --out DIR` "
            "and give DIR, or call `jaxdna.create` for random weights"
        )
    if hub.is_hub_id(source):
        return _read_folder(hub.fetch(str(source)), ignore_tensors)
    raise UserError(
        f"{path} does not exist; give the path of {_KINDS}, a hub id such as owner/name, "
        f"or a shipped model ({', '.join(shipped_models())})"
    )


def _read_folder(folder: Path, ignore_tensors: Sequence[str]) -> Checkpoint:
    for candidate in (folder, folder / "model"):
        if (candidate / MANIFEST).is_file():
            return model_folder.read_checkpoint(candidate)
    torch_files = sorted(folder.glob("*.pt"))
    # Trainer keeps its optimiser in a .pt file, and the LDARNet authors' folder may hold a config.
    has_own_weights = any(folder.glob("*.safetensors*")) or any(folder.glob("pytorch_model*.bin"))
    if (folder / CONFIG).is_file() and (has_own_weights or not torch_files):
        return importing.read_checkpoint(folder, ignore_tensors)
    if len(torch_files) == 1:
        return _read_ldarnet(torch_files[0])
    if torch_files:
        raise UserError(f"{folder} holds {len(torch_files)} .pt files; name one, such as {torch_files[0]}")
    raise UserError(
        f"{folder} holds no model: it has neither {MANIFEST}, nor model/{MANIFEST} (which a run writes at "
        f"its first checkpoint), nor config.json with safetensors files; give {_KINDS}"
    )


def _read_ldarnet(file: Path) -> Checkpoint:
    from jaxdna.checkpoints import ldarnet

    return Checkpoint(*ldarnet.read_checkpoint(file))
