"""A Hugging Face folder's files. Safetensors are read one tensor at a time and without torch."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from jaxdna.atomic import whole_file
from jaxdna.checkpoints.torch_file import read_torch_file, state_dict_arrays
from jaxdna.errors import UserError

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"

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


def write_tensors(tensors: dict[str, np.ndarray], file: Path, metadata: dict[str, str] | None = None) -> None:
    with whole_file(file) as partial:
        try:
            safetensors.numpy.save_file(tensors, partial, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write the weights to {file.parent}: {error}") from None


def stored_tensors(folder: Path) -> dict[str, Any]:
    """The tensors of `model.safetensors` or its shards, or failing those of `pytorch_model.bin`."""
    files = _weight_files(folder) or sorted(folder.glob("pytorch_model*.bin"))
    if not files:
        raise UserError(f"{folder} has {CONFIG} but no {WEIGHTS}; download the whole folder again")
    tensors: dict[str, Any] = {}
    homes: dict[str, Path] = {}
    for file in files:
        for name, tensor in (_unpickled(file) if file.suffix == ".bin" else _listed(file)).items():
            if homes.setdefault(name, file) != file:
                raise UserError(
                    f"{folder}: both {homes[name].name} and {file.name} hold {name}; "
                    "keep only one model's files in the folder"
                )
            tensors[name] = tensor
    return tensors


def _unpickled(file: Path) -> dict[str, Any]:
    state_dict = read_torch_file(file)
    if not isinstance(state_dict, Mapping):
        raise UserError(f"{file} holds no state dict; download it again")
    return state_dict_arrays(state_dict, str(file))


def _weight_files(folder: Path) -> list[Path]:
    whole, index = folder / WEIGHTS, folder / INDEX
    if whole.is_file():
        return [whole]
    if not index.is_file():
        return sorted(folder.glob("[!.]*.safetensors"))
    weight_map = read_json_object(index).get("weight_map")
    if not isinstance(weight_map, dict):
        raise UserError(f"{index} has no weight_map; download it again")
    return sorted({folder / Path(str(name)).name for name in weight_map.values()})


def _listed(file: Path) -> dict[str, Any]:
    """Reads only the header."""
    if not file.is_file():
        raise UserError(f"{file} is missing; download the whole folder again")
    try:
        with safetensors.safe_open(file, framework="numpy") as tensors:
            parts = {name: tensors.get_slice(name) for name in tensors.offset_keys()}
            return {
                name: StoredTensor(file, name, tuple(x.get_shape()), x.get_dtype())
                for name, x in parts.items()
            }
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{file} is cut off or damaged ({error}); download it again, with `git lfs pull` in a clone"
        ) from None
