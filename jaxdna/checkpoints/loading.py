"""Telling which kind of checkpoint a path holds."""

import os
from collections.abc import Sequence
from pathlib import Path

from jaxtyping import PyTree

from jaxdna import presets
from jaxdna.checkpoints.model_folder import MANIFEST, read_model
from jaxdna.errors import UserError
from jaxdna.models.base import ModelConfig

_KINDS = "a model folder, a run's folder, a Hugging Face folder or an LDARNet .pt file"


def load_model(
    source: str | os.PathLike[str], ignore_tensors: Sequence[str] = ()
) -> tuple[ModelConfig, PyTree]:
    """The config and the NumPy variables of a checkpoint in any format that we read."""
    path = Path(source).expanduser()
    if path.is_dir():
        return _read_folder(path, ignore_tensors)
    if path.is_file() and path.name in (MANIFEST, "config.json"):
        return _read_folder(path.parent, ignore_tensors)
    if path.is_file() and path.suffix == ".safetensors":
        raise UserError(f"{path} holds only weights; give the folder that holds it and its config")
    if path.is_file():
        return _read_ldarnet(path)
    if str(path) in presets.names():
        raise UserError(
            f"{path} is a preset, which has no weights; train it with `jaxdna pretrain {path} --out DIR` "
            "and give DIR, or call `jaxdna.create` for random weights"
        )
    raise UserError(f"{path} does not exist; give the path of {_KINDS}")


def _read_folder(folder: Path, ignore_tensors: Sequence[str]) -> tuple[ModelConfig, PyTree]:
    for candidate in (folder, folder / "model"):
        if (candidate / MANIFEST).is_file():
            return read_model(candidate)
    if (folder / "config.json").is_file() and any(folder.glob("*.safetensors*")):
        from jaxdna.checkpoints import hybridmoe

        return hybridmoe.read_checkpoint(folder, ignore_tensors)
    torch_files = sorted(folder.glob("*.pt"))
    if len(torch_files) == 1:
        return _read_ldarnet(torch_files[0])
    if torch_files:
        raise UserError(f"{folder} holds {len(torch_files)} .pt files; name one, such as {torch_files[0]}")
    raise UserError(
        f"{folder} holds no model: it has neither {MANIFEST}, nor model/{MANIFEST} (which a run writes at "
        f"its first checkpoint), nor config.json with safetensors files; give {_KINDS}"
    )


def _read_ldarnet(file: Path) -> tuple[ModelConfig, PyTree]:
    from jaxdna.checkpoints import ldarnet

    return ldarnet.read_checkpoint(file)
