"""Our own format: a folder with `model.json` and the safetensors file that it names.

Replacing `model.json` is the one step that switches from the old model to the new, so a save
that stops anywhere leaves a whole model.
"""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors.numpy
from jaxtyping import PyTree

from jaxdna import presets
from jaxdna.atomic import PARTIAL_SUFFIX, whole_file
from jaxdna.checkpoints.checkpoint import Checkpoint, check_head
from jaxdna.checkpoints.hugging_face import write_tensors
from jaxdna.checkpoints.variables import abstract_variables, check_shapes, flatten, unflatten
from jaxdna.errors import UserError
from jaxdna.models.base import ModelConfig
from jaxdna.models.head import TASK_HEAD, Head, HeadConfig

MANIFEST = "model.json"
FORMAT = "jaxdna-model"
VERSION = 1
NEWEST_VERSION = 2
"""Written only for what version 1 cannot hold: a head, or float16 weights."""

_LOCK = ".lock"
# The last pattern is safetensors' own temporary file.
_WEIGHTS_AND_LEFTOVERS = ("weights-????????.safetensors", f".*{PARTIAL_SUFFIX}", ".tmp??????")


def save_model(
    folder: str | os.PathLike[str],
    config: ModelConfig,
    variables: PyTree,
    head: Head | None = None,
    dtype: str = "float32",
) -> None:
    """Writes a model to a new or empty folder, or over the model that the folder holds."""
    folder = Path(folder).expanduser().resolve()
    _check_replaceable(folder)
    tensors = {name: np.asarray(leaf, order="C") for name, leaf in flatten(variables).items()}
    check_shapes(tensors, flatten(abstract_variables(config)), f"cannot save to {folder}")
    if dtype not in ("float32", "float16"):
        raise UserError(f"a model folder stores float32 or float16, not {dtype!r}")
    if dtype == "float16":
        tensors |= {name: _halved(x, name) for name, x in tensors.items() if name.startswith("params/")}
    if head:
        check_head(head, variables, f"cannot save to {folder}")
        tensors |= {f"{TASK_HEAD}/{name}": np.asarray(x, order="C") for name, x in head.params.items()}
    weights = _weights_name(tensors)
    manifest = {
        "format": FORMAT,
        "version": NEWEST_VERSION if head or dtype != "float32" else VERSION,
        "config": config.model_dump(mode="json"),
        **({"head": head.config.model_dump(mode="json")} if head else {}),
        "weights": weights,
    }
    manifest["seal"] = _seal(manifest)
    target = folder if folder.exists() else folder.with_name(f".{folder.name}{PARTIAL_SUFFIX}")
    target.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(target / _LOCK):
        write_tensors(tensors, target / weights)
        with whole_file(target / MANIFEST) as partial:
            partial.write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
        for file in list(target.iterdir()):
            if _is_disposable(file) and file.name != weights:
                file.unlink()
    if target != folder:
        target.rename(folder)


def read_checkpoint(folder: Path) -> Checkpoint:
    """The variables and the head's parameters are NumPy arrays."""
    manifest = _read_manifest(folder)
    config = presets.model_config(manifest.get("config"), str(folder / MANIFEST))
    file = folder / Path(str(manifest.get("weights"))).name
    try:
        # Mapping the file would hold the model in memory twice.
        tensors = safetensors.numpy.load_file(file, backend="pread")
    except FileNotFoundError:
        # A live run may have saved a newer model since the manifest was read.
        if _read_manifest(folder) != manifest:
            return read_checkpoint(folder)
        raise UserError(f"{file} is missing or unreadable; copy the whole model folder again") from None
    except safetensors.SafetensorError as error:
        raise UserError(f"{file} is cut off or damaged ({error}); copy it again") from None
    if _weights_name(tensors) != file.name:
        raise UserError(f"{file} is damaged: it does not match the checksum in its name; copy it again")
    tensors |= {name: x.astype(np.float32) for name, x in tensors.items() if x.dtype == np.float16}
    variables, head = unflatten(tensors), None
    if "head" in manifest:
        head_config = presets.validate(HeadConfig, manifest["head"], str(folder / MANIFEST), "head")
        head = Head(head_config, variables.pop(TASK_HEAD, {}))
    # Saving checked the shapes, and tracing the model again would be a quarter of a short command.
    if manifest.get("seal") != _seal(manifest):
        check_shapes(flatten(variables), flatten(abstract_variables(config)), str(file))
    if head:
        check_head(head, variables, str(file))
    return Checkpoint(config, variables, head)


def _halved(tensor: np.ndarray, name: str) -> np.ndarray:
    if np.abs(tensor).max(initial=0) > np.finfo(np.float16).max:
        raise UserError(f"{name} has values too large for float16; save the model in float32")
    return tensor.astype(np.float16)


def _weights_name(tensors: Mapping[str, np.ndarray]) -> str:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(np.uint8).data, checksum)
    return f"weights-{checksum:08x}.safetensors"


def _seal(manifest: Mapping[str, Any]) -> str:
    """Shows whether the manifest has been edited since it was saved."""
    parts = [manifest[key] for key in ("config", "weights", "head") if key in manifest]
    return f"{zlib.crc32(json.dumps(parts).encode()):08x}"


def _read_manifest(folder: Path) -> dict[str, Any]:
    file = folder / MANIFEST
    try:
        manifest = json.loads(file.read_bytes())
    except ValueError as error:
        raise UserError(f"{file} is cut off or damaged ({error}); copy it again") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise UserError(f"{file} was not written by jaxdna; choose another folder")
    if manifest.get("version") not in (VERSION, NEWEST_VERSION):
        raise UserError(
            f"{file} has format version {manifest.get('version')}, and this jaxdna reads up to "
            f"{NEWEST_VERSION}; upgrade jaxdna"
        )
    return manifest


def _check_replaceable(folder: Path) -> None:
    if (folder / MANIFEST).is_file():
        _read_manifest(folder)
    elif folder.exists() and (
        not folder.is_dir()
        or any(file.name != _LOCK and not _is_disposable(file) for file in folder.iterdir())
    ):
        raise UserError(f"{folder} exists and is not a jaxdna model; save to a new or empty folder")


def _is_disposable(file: Path) -> bool:
    return file.is_file() and any(map(file.match, _WEIGHTS_AND_LEFTOVERS))
