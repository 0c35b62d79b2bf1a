"""The files of `torch.save`, which are read without running any code from them."""

import argparse
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np

from jaxdna.atomic import whole_file
from jaxdna.errors import UserError

# Training scripts save their parsed arguments beside the weights.
_PLAIN_CLASSES: list[Any] = [argparse.Namespace, PosixPath]
# DistributedDataParallel and torch.compile put these into the names of what they wrap.
_WRAPPERS = ("module", "_orig_mod")


def _import_torch(purpose: str) -> Any:
    try:
        import torch
    except ImportError:
        raise UserError(
            f"{purpose} as a PyTorch checkpoint needs torch; install jaxdna's `torch` extra"
        ) from None
    return torch


def write_torch_file(
    file: Path, arrays: Mapping[str, np.ndarray], dtype: str, others: Mapping[str, Any]
) -> None:
    """The state dict goes under `model`. An array with several names is stored once."""
    torch = _import_torch(f"writing {file}")
    tensors = {id(array): torch.from_numpy(array).to(getattr(torch, dtype)) for array in arrays.values()}
    file.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(file) as partial, partial.open("wb") as stream:
        torch.save({"model": {name: tensors[id(array)] for name, array in arrays.items()}, **others}, stream)


def read_torch_file(file: Path) -> Any:
    torch = _import_torch(f"reading {file}")
    try:
        with torch.serialization.safe_globals(_PLAIN_CLASSES), warnings.catch_warnings(action="ignore"):
            # Mapping the file leaves the optimiser's state, two thirds of it, unread.
            return torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # Unpickling arbitrary bytes raises almost any type.
        if unsafe := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserError(
                f"{file} is refused: loading it would run {unsafe[1]}, and a checkpoint may hold only "
                "tensors and plain values; have its author save it again without that object"
            ) from None
        raise UserError(
            f"{file} ({file.stat().st_size:,} bytes) is cut off, damaged or not a PyTorch checkpoint; "
            "check the path, or download it again"
        ) from None


def state_dict_arrays(state_dict: Mapping[Any, Any], where: str) -> dict[str, np.ndarray]:
    """float32 arrays, under the names that the unwrapped model gives them."""
    import torch

    arrays = {}
    for key, tensor in state_dict.items():
        name = ".".join(part for part in str(key).split(".") if part not in _WRAPPERS)
        if not isinstance(tensor, torch.Tensor):
            raise UserError(f"{where}: {key} should be a tensor, but is {type(tensor).__name__}")
        if name in arrays:
            raise UserError(f"{where} holds {name} twice, under different prefixes")
        arrays[name] = tensor.detach().float().numpy()
        if not np.isfinite(arrays[name]).all():
            raise UserError(f"{where}: {name} is not finite; the file is damaged, or its training diverged")
    return arrays
