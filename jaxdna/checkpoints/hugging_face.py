"""The files of a Hugging Face model folder, read one tensor at a time and without torch."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors

from jaxdna.errors import UserError

_FLOAT_TYPES = ("BF16", "F16", "F32", "F64")


@dataclasses.dataclass(frozen=True)
class StoredTensor:
    """`np.asarray` reads it. The file is mapped only for that long, so it takes no lasting memory."""

    file: Path
    name: str
    shape: tuple[int, ...]
    type: str

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.type not in _FLOAT_TYPES:
            raise UserError(
                f"{self.file}: {self.name} has type {self.type}; quantised weights are not supported, "
                "so use the bfloat16 or float32 ones"
            )
        with safetensors.safe_open(self.file, framework="numpy") as tensors:
            tensor = tensors.get_tensor(self.name).astype(dtype or jnp.float32, copy=False)
        if not np.isfinite(tensor).all():
            raise UserError(f"{self.file} is damaged: {self.name} is not finite; download it again")
        return tensor


def read_json_object(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise UserError(f"{file} is not valid JSON ({error}); mend it or download it again") from None
    if not isinstance(content, dict):
        raise UserError(f"{file} holds no JSON object; download it again")
    return content


def stored_tensors(folder: Path) -> dict[str, StoredTensor]:
    """The tensors of `model.safetensors` or of its shards. Only the files' headers are read here."""
    found: dict[str, StoredTensor] = {}
    for file in _weight_files(folder):
        for tensor in _list_tensors(file):
            if tensor.name in found:
                raise UserError(
                    f"{folder}: both {found[tensor.name].file.name} and {file.name} hold {tensor.name}; "
                    "keep only one model's files in the folder"
                )
            found[tensor.name] = tensor
    return found


def _weight_files(folder: Path) -> list[Path]:
    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if whole.is_file():
        return [whole]
    if not index.is_file():
        return sorted(folder.glob("[!.]*.safetensors"))
    weight_map = read_json_object(index).get("weight_map")
    if not isinstance(weight_map, dict):
        raise UserError(f"{index} has no weight_map; download it again")
    return sorted({folder / Path(str(name)).name for name in weight_map.values()})


def _list_tensors(file: Path) -> list[StoredTensor]:
    if not file.is_file():
        raise UserError(f"{file} is missing; download the whole folder again")
    try:
        with safetensors.safe_open(file, framework="numpy") as tensors:
            parts = {name: tensors.get_slice(name) for name in tensors.offset_keys()}
            return [
                StoredTensor(file, name, tuple(x.get_shape()), x.get_dtype()) for name, x in parts.items()
            ]
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{file} is cut off or damaged ({error}); download it again, with `git lfs pull` in a clone"
        ) from None
