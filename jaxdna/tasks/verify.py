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
from jaxdna.checkpoints.torch_head import auto_class, head_tensors
from jaxdna.data.embedded import EMBEDDED_GENOME
from jaxdna.data.sequences import read_pieces
from jaxdna.data.tokenizer import Tokenizer
from jaxdna.errors import UserError
from jaxdna.layers.execution import Execution
from jaxdna.models import architecture
from jaxdna.models.base import ModelConfig
from jaxdna.models.head import Head
from jaxdna.tasks.batching import apply
from jaxdna.tasks.head_logits import head_logits

TOLERANCE = 1e-4
_LENGTHS = (200, 77)


def check_libraries() -> None:
    if missing := [name for name in ("torch", "transformers") if importlib.util.find_spec(name) is None]:
        raise UserError(f"verifying needs {' and '.join(missing)}; install jaxdna's `torch` extra")


def torch_class(config: ModelConfig, auto: str = "AutoModelForMaskedLM") -> Any:
    module = importlib.import_module(f"jaxdna.torch_models.modeling_{config.architecture}")
    return getattr(module, conversion(config.architecture).classes[auto])


def torch_model(config: ModelConfig, variables: PyTree, head: Head | None = None) -> Any:
    """The model in PyTorch, on the CPU, with a copy of the variables."""
    import torch

    with torch.device("meta"):
        model = torch_class(config, auto_class(head))(
            torch_class(config, "AutoConfig")(**torch_settings(config, head))
        )
    tensors = conversion(config.architecture).name_table(config).to_torch(variables) | head_tensors(head)
    model.load_state_dict({name: torch.from_numpy(x) for name, x in tensors.items()}, assign=True)
    return model.eval()


def exported_model(config: ModelConfig, folder: Path, head: Head | None = None) -> Any:
    """The model as transformers loads it from an exported folder, in float32."""
    import torch

    return torch_class(config, auto_class(head)).from_pretrained(folder, dtype=torch.float32)


def sample_ids(tokenizer: Tokenizer) -> np.ndarray:
    """Pieces of E. coli of unequal length, padded, with every seventh base masked."""
    bases = next(piece.bases for piece in read_pieces(EMBEDDED_GENOME) if len(piece.bases) >= sum(_LENGTHS))
    ids = np.full((len(_LENGTHS), max(_LENGTHS)), tokenizer.pad_id, np.int32)
    for row, (start, stop) in zip(ids, itertools.pairwise(np.cumsum((0, *_LENGTHS))), strict=True):
        row[: stop - start] = tokenizer.encode(bases[start:stop].decode())
        row[3 : stop - start : 7] = tokenizer.mask_id
    return ids


def compare(config: ModelConfig, variables: PyTree, theirs: Any, head: Head | None = None) -> dict[str, Any]:
    """The largest difference between the logits in float32, and if it is too large, each layer's."""
    import torch

    module = architecture(config.architecture)(config, Execution(dtype="float32"))
    ids = sample_ids(module.tokenizer)
    ours = jax.jit(apply, static_argnums=(0, 3))(module, variables, ids, True)
    valid = ids != module.tokenizer.pad_id
    with torch.no_grad():
        encoding = theirs.encode(torch.from_numpy(ids).long(), torch.from_numpy(valid), keep_states=True)
        logits = torch.nn.functional.linear(encoding.hidden, theirs.lm_head.weight)

    def difference(expected: jax.Array, found: torch.Tensor) -> float:
        return float(np.abs(np.asarray(expected) - found.numpy())[valid].max())

    largest = difference(ours.logits, logits)
    if head:
        with torch.no_grad():
            found = theirs(torch.from_numpy(ids)).logits.numpy()
        rows = [row[bases] for row, bases in zip(ids, valid, strict=True)]
        expected = np.vstack(list(head_logits(module, variables, head, rows, context=ids.shape[1])))
        # Measurements come in any unit.
        unit = max(float(np.abs(expected).max()), 1) if head.config.task == "regression" else 1
        largest = max(
            largest, float(np.abs(expected - (found[valid] if found.ndim == 3 else found)).max()) / unit
        )
    report = {"passed": largest <= TOLERANCE, "largest_difference": largest, "tolerance": TOLERANCE}
    if report["passed"]:
        return report
    layers = {
        f"layer.{i}": difference(ours.layers[f"layer.{i}"], state)
        for i, state in enumerate(encoding.states[1:])
    }
    return report | {"layers": layers | {"hidden": difference(ours.hidden, encoding.hidden)}}
