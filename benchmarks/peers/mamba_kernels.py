"""mamba_ssm's Triton kernels. The package need only be on the path: they want no CUDA build.

The scan is registered as an operator, so that torch.compile keeps a layer in one graph.
"""

import importlib
import importlib.util
import sys
from typing import Any

import torch
from torch import Tensor

if "mamba_ssm" not in sys.modules:
    if not (_found := importlib.util.find_spec("mamba_ssm")):
        raise ImportError("mamba_ssm is not on the path; docs/performance.md says how to get it")
    # The package's own __init__ imports its CUDA extension.
    sys.modules["mamba_ssm"] = importlib.util.module_from_spec(_found)
_ssd = importlib.import_module("mamba_ssm.ops.triton.ssd_combined")
eager_scan, gated_norm = _ssd.mamba_chunk_scan_combined, _ssd.rmsnorm_fn


@torch.library.custom_op("benchmarks::scan", mutates_args=())
def scan(x: Tensor, step: Tensor, rate: Tensor, b: Tensor, c: Tensor, chunk: int, skip: Tensor) -> Tensor:
    return _ssd._mamba_chunk_scan_combined_fwd(x, step, rate, b, c, chunk, D=skip)[0]


@torch.library.custom_op("benchmarks::scan_gradients", mutates_args=())
def _gradients(dy: Tensor, y: Tensor, inputs: list[Tensor], chunk: int) -> list[Tensor]:
    gradients = _ssd._mamba_chunk_scan_combined_bwd(dy, *inputs[:-1], y, chunk, D=inputs[-1])
    return [gradient.to(x.dtype).contiguous() for gradient, x in zip(gradients, inputs, strict=False)]


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    *tensors, ctx.chunk, skip = inputs
    ctx.save_for_backward(output, *tensors, skip)


def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    y, *inputs = ctx.saved_tensors
    *others, d_skip = _gradients(dy, y, inputs, ctx.chunk)
    return *others, None, d_skip


scan.register_fake(lambda x, *_: x.new_empty(x.shape))
_gradients.register_fake(lambda dy, y, inputs, chunk: [x.new_empty(x.shape) for x in inputs])
scan.register_autograd(_backward, setup_context=_save)
