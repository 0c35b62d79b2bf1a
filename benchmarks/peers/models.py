"""Our PyTorch models, rebuilt from the fastest parts that PyTorch has. They take no padding."""

import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from benchmarks.peers.attention import OneCallAttention
from benchmarks.peers.experts import SortedExperts
from benchmarks.peers.mamba import TwoScans
from jaxdna.checkpoints.conversion import conversion
from jaxdna.checkpoints.exporting import torch_settings
from jaxdna.checkpoints.variables import flatten
from jaxdna.models.base import ModelConfig
from jaxdna.torch_models.attention import SelfAttention
from jaxdna.torch_models.experts import MixtureOfExperts
from jaxdna.torch_models.heads import Encoding, MaskedLM
from jaxdna.torch_models.layers import Float32Linear
from jaxdna.torch_models.mamba import BiMamba
from jaxdna.torch_models.modeling_ldarnet import Stage

# Up to this length, a CPU does one masked SDPA call faster than the exported code's blocks of queries.
SHORT = 256
# Up to this width, Python's overhead between the layers is worth the time to compile the model whole.
NARROW = 32


class Parts(NamedTuple):
    compiled: bool = False
    card_recipe: bool = False
    """FlashAttention-2 and a loop over the experts, in place of cuDNN and the grouped matmul."""
    chunk: int | None = None
    """Of the scan of mamba_ssm on a GPU, or of transformers on a CPU. None keeps the exported code's."""


def state_dict(config: ModelConfig, variables: Any, device: str) -> dict[str, Tensor]:
    """As `NameTable.to_torch` gives it, but transposed on `device`, which is far quicker."""
    leaves = {path: np.asarray(leaf) for path, leaf in flatten(variables).items()}
    tensors = {}
    for entry in conversion(config.architecture).name_table(config).entries:
        fused = torch.cat([torch.tensor(view, device=device) for view in entry.views(leaves)], entry.axis)
        tensors |= dict.fromkeys(entry.names, fused.reshape(entry.shape or fused.shape).contiguous().cpu())
    return tensors


class AlignedChunks(nn.Module):
    """LDARNet's inner stage at a rounded length, which its kernels want and which seldom recompiles."""

    def __init__(self, stage: nn.Module) -> None:
        super().__init__()
        self.stage = stage

    @torch.compiler.disable
    def forward(self, x: Tensor, valid: Tensor, keep_states: bool) -> Encoding:
        spare = -x.shape[1] % 16
        hidden, *rest = self.stage(F.pad(x, (0, 0, 0, spare)), F.pad(valid, (0, spare)), keep_states)
        return Encoding(hidden[:, : x.shape[1]], *rest)


def build(
    config: ModelConfig, weights: Mapping[str, Tensor], length: int, parts: Parts, training: bool
) -> MaskedLM:
    code = importlib.import_module(f"jaxdna.torch_models.modeling_{config.architecture}")
    settings = torch_settings(config)
    kind = getattr(code, settings["architectures"][0])
    with torch.device("meta"):
        model = kind(kind.config_class(**settings))
    model.load_state_dict(weights, assign=True)
    on_gpu = torch.cuda.is_available()
    model.to("cuda" if on_gpu else "cpu")
    dtype = torch.bfloat16 if on_gpu else torch.float32

    for name, layer in list(model.named_modules()):
        if isinstance(layer, SelfAttention) and (on_gpu or length <= SHORT):
            model.set_submodule(name, OneCallAttention(layer, length, parts.compiled))
        elif isinstance(layer, BiMamba) and parts.chunk:
            model.set_submodule(name, TwoScans(layer, parts.chunk, parts.compiled))
        elif isinstance(layer, MixtureOfExperts):
            model.set_submodule(name, SortedExperts(layer, on_gpu and not parts.card_recipe, dtype))
    if not training:
        _round_matrices(model, dtype)
    if parts.compiled and not on_gpu and model.config.hidden_size <= NARROW:
        model.encode = torch.compile(model.encode, dynamic=False)
        return model
    for stage in [each for each in model.modules() if isinstance(each, Stage) and not each.innermost]:
        stage.main_network = AlignedChunks(stage.main_network)
        if parts.compiled:
            stage._through_chunks = torch.compile(stage._through_chunks, dynamic=False)
    for layer in model.modules():
        # Equal layers share their compiled code.
        if parts.compiled and isinstance(layer, GradientCheckpointingLayer):
            layer.forward = torch.compile(layer.forward, dynamic=False)
    return model


def _round_matrices(model: nn.Module, dtype: torch.dtype) -> None:
    """Does once what autocast would do in every call."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear) and not isinstance(layer, Float32Linear):
            layer.to(dtype)
        elif isinstance(layer, SortedExperts):
            for name, matrix in layer.named_parameters():
                if name.startswith(("gate_up", "down")):
                    matrix.data = matrix.data.to(dtype)
