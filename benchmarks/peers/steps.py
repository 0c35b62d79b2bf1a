"""Inference and the training step of a PyTorch model, with autocast on a GPU and fused AdamW."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.peers.models import Parts
from jaxdna.torch_models.heads import IGNORED, MaskedLM
from jaxdna_train.config import OptimizerConfig

Batch = Mapping[str, Tensor]


@contextlib.contextmanager
def _fastest(parts: Parts, on_gpu: bool) -> Iterator[None]:
    if not on_gpu:
        yield
        return
    backends = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION][parts.card_recipe :]
    with torch.autocast("cuda", torch.bfloat16), sdpa_kernel(backends, set_priority=True):
        yield


def _forward(model: MaskedLM, parts: Parts, ids: Tensor) -> tuple[Tensor, Tensor | float]:
    """The logits and the auxiliary loss, without the checks that make `forward` wait for the device."""
    with _fastest(parts, ids.is_cuda):
        hidden, _, auxiliary_loss = model.encode(ids, None, False)
        return model.lm_head(hidden), auxiliary_loss


def inference(model: MaskedLM, parts: Parts, batches: Sequence[Batch]) -> Callable[[], Tensor]:
    return torch.no_grad()(lambda: _forward(model, parts, batches[0]["ids"])[0])


def gradients(model: MaskedLM, parts: Parts, batches: Sequence[Batch]) -> Callable[[], Tensor]:
    """The call adds them up in the parameters, over the micro-batches, and returns the loss."""
    barred = torch.full((model.config.vocab_size,), -torch.inf, device=batches[0]["ids"].device)
    barred[model.config.output_token_ids] = 0
    chosen = sum(int((batch["labels"] != IGNORED).sum()) for batch in batches)

    def backward(batch: Batch) -> Tensor:
        logits, auxiliary_loss = _forward(model, parts, batch["ids"])
        total = F.cross_entropy((logits + barred).flatten(0, 1), batch["labels"].flatten(), reduction="sum")
        loss = total / chosen + auxiliary_loss / len(batches)
        loss.backward()
        return loss.detach()

    return lambda: sum(map(backward, batches))


def training_step(model: MaskedLM, parts: Parts, batches: Sequence[Batch]) -> Callable[[], Any]:
    """At a learning rate of zero. The call returns the loss and the gradients' norm."""
    config, parameters = OptimizerConfig(), list(model.parameters())
    backward = gradients(model, parts, batches)
    optimizer = torch.optim.AdamW(
        parameters, 0.0, config.betas, config.epsilon, config.weight_decay, fused=True
    )

    def run() -> tuple[Tensor, Tensor]:
        loss = backward()
        norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in parameters], foreach=True)
        # The fused kernel divides by this, which saves clipping a pass of its own.
        optimizer.grad_scale = (norm / config.clip).clamp(min=1)
        optimizer.step()
        optimizer.zero_grad()
        return loss, norm

    return run


def forgetting_activations() -> torch.autograd.graph.saved_tensors_hooks:
    """A backward pass under it reads zeros: it compiles and autotunes as usual, in little memory."""

    def pack(x: Tensor) -> Tensor | tuple:
        return (x.shape, x.stride(), x.dtype, x.device) if x.is_floating_point() and x.numel() > 2**20 else x

    def unpack(saved: Tensor | tuple) -> Tensor:
        if isinstance(saved, Tensor):
            return saved
        shape, strides, dtype, device = saved
        return torch.empty_strided(shape, strides, dtype=dtype, device=device).zero_()

    return torch.autograd.graph.saved_tensors_hooks(pack, unpack)
