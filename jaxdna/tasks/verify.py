"""Running a model in JAX and in PyTorch on the same DNA. Only our own PyTorch code is ever run."""

import importlib
import importlib.util
import itertools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jaxdna.checkpoints.conversion import conversion
from jaxdna.checkpoints.exporting import torch_settings
from jaxdna.data.embedded import EMBEDDED_GENOME
from jaxdna.data.sequences import read_pieces
from jaxdna.data.tokenizer import Tokenizer
from jaxdna.errors import UserError
from jaxdna.layers.execution import Execution
from jaxdna.models import architecture
from jaxdna.models.base import ModelConfig
from jaxdna.tasks.batching import apply

TOLERANCE = 1e-4
_LENGTHS = (200, 77)


def check_libraries() -> None:
    if missing := [name for name in ("torch", "transformers") if importlib.util.find_spec(name) is None]:
        raise UserError(f"verifying needs {' and '.join(missing)}; install jaxdna's `torch` extra")


def torch_class(config: ModelConfig, auto_class: str = "AutoModelForMaskedLM") -> Any:
    module = importlib.import_module(f"jaxdna.torch_models.modeling_{config.architecture}")
    return getattr(module, conversion(config.architecture).classes[auto_class])


def torch_model(config: ModelConfig, variables: PyTree) -> Any:
    """The masked model in PyTorch, on the CPU, with a copy of the variables."""
    import torch

    with torch.device("meta"):
        model = torch_class(config)(torch_class(config, "AutoConfig")(**torch_settings(config)))
    tensors = conversion(config.architecture).name_table(config).to_torch(variables)
    model.load_state_dict({name: torch.from_numpy(x) for name, x in tensors.items()}, assign=True)
    return model.eval()


def exported_model(config: ModelConfig, folder: Path) -> Any:
    """The masked model as transformers loads it from an exported folder, in float32."""
    import torch

    return torch_class(config).from_pretrained(folder, dtype=torch.float32)


def sample_ids(tokenizer: Tokenizer) -> np.ndarray:
    """Pieces of E. coli of unequal length, padded, with every seventh base masked."""
    bases = next(piece.bases for piece in read_pieces(EMBEDDED_GENOME) if len(piece.bases) >= sum(_LENGTHS))
    ids = np.full((len(_LENGTHS), max(_LENGTHS)), tokenizer.pad_id, np.int32)
    for row, (start, stop) in zip(ids, itertools.pairwise(np.cumsum((0, *_LENGTHS))), strict=True):
        row[: stop - start] = tokenizer.encode(bases[start:stop].decode())
        row[3 : stop - start : 7] = tokenizer.mask_id
    return ids


def compare(config: ModelConfig, variables: PyTree, theirs: Any) -> dict[str, Any]:
    """The largest difference between the logits in float32, and if it is too large, each layer's."""
    import torch

    module = architecture(config.architecture)(config, Execution(dtype="float32"))
    ids = sample_ids(module.tokenizer)
    ours = jax.jit(apply, static_argnums=(0, 3))(module, variables, ids, True)
    valid = ids != module.tokenizer.pad_id
    with torch.no_grad():
        encoding = theirs.encode(torch.from_numpy(ids).long(), torch.from_numpy(valid), keep_states=True)
        logits = theirs.lm_head(encoding.hidden)

    def difference(expected: jax.Array, found: torch.Tensor) -> float:
        return float(np.abs(np.asarray(expected) - found.numpy())[valid].max())

    largest = difference(ours.logits, logits)
    report = {"passed": largest <= TOLERANCE, "largest_difference": largest, "tolerance": TOLERANCE}
    if report["passed"]:
        return report
    layers = {
        f"layer.{i}": difference(ours.layers[f"layer.{i}"], state)
        for i, state in enumerate(encoding.states[1:])
    }
    return report | {"layers": layers | {"hidden": difference(ours.hidden, encoding.hidden)}}
