"""Attention beside SDPA's kernels, FlexAttention and JAX's cuDNN."""

import functools
from collections.abc import Callable, Sequence

import jax
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.contest import Contest, Start, in_jax, in_torch, normal, to_torch
from benchmarks.peers.attention import additive_mask, compiled_flex, window_block_mask
from benchmarks.pieces import BOTH, FORWARD, OURS
from jaxdna_kernels.attention import attention, visible_pairs
from jaxdna_kernels.backends import gpu


def torch_pass(name: str, function: Callable, arrays: Sequence[jax.Array], groups: int = 1) -> Start:
    """With several `groups`, they become the heads and their members join the batch, to share a mask."""
    batch, _, heads, _ = arrays[0].shape
    members = heads // groups if groups > 1 else 1
    *inputs, cotangent = (
        to_torch(x).unflatten(2, (-1, members)).permute(0, 3, 2, 1, 4).flatten(0, 1).contiguous()
        for x in arrays
    )
    inputs = [x.requires_grad_() for x in inputs]

    def values(results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [x.unflatten(0, (batch, members)).permute(0, 3, 2, 1, 4) for x in results]

    return in_torch(name, lambda: function(*inputs), inputs, cotangent, values)


def contest(batch: int, length: int, heads: int, head_size: int, radii: Sequence[int]) -> Contest:
    """`radii` has one for each equal, contiguous group of heads, or none for full attention."""
    arrays = [normal(seed, (batch, length, heads, head_size)) for seed in range(4)]
    head_radii = tuple(radius for radius in radii for _ in range(heads // len(radii))) or None

    def ours(backend: str) -> Callable[[str], Start]:
        return in_jax(functools.partial(attention, radius=head_radii, backend=backend), arrays[:3], arrays[3])

    def sdpa(backend: SDPBackend, name: str) -> Start:
        if radii and backend == SDPBackend.FLASH_ATTENTION and gpu():
            raise NotImplementedError("it takes no mask on a GPU")
        mask = additive_mask(length, radii, torch.from_dlpack(arrays[0])) if radii else None

        def function(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            with sdpa_kernel(backend):
                return F.scaled_dot_product_attention(q, k, v, mask)

        return torch_pass(name, function, arrays, len(radii))

    def flex(autotune: bool, tma: bool, name: str) -> Start:
        mask = window_block_mask(length, head_radii, "cuda") if head_radii else None
        function = functools.partial(
            compiled_flex(autotune), block_mask=mask, kernel_options={"USE_TMA": tma}
        )
        return torch_pass(name, function, arrays)

    def jax_cudnn(name: str) -> Start:
        if radii:
            raise NotImplementedError("it has no two-sided window")
        function = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")
        return in_jax(function, arrays[:3], arrays[3])(name)

    contenders = {OURS: ours("auto"), "SDPA flash": functools.partial(sdpa, SDPBackend.FLASH_ATTENTION)}
    if gpu():
        contenders |= {
            f"{OURS}, Triton": ours("triton"),
            "SDPA cuDNN": functools.partial(sdpa, SDPBackend.CUDNN_ATTENTION),
            "JAX cuDNN": jax_cudnn,
            "FlexAttention, untuned": functools.partial(flex, False, False),
            "FlexAttention": functools.partial(flex, True, False),
            "FlexAttention, TMA": functools.partial(flex, True, True),
        }
    flops = 4 * batch * head_size * visible_pairs(length, heads, head_radii)
    # The backward pass counts as 2.5 forward passes, whatever a kernel recomputes.
    return Contest(contenders, {FORWARD: flops, BOTH: 3.5 * flops}, 1e-2 if gpu() else 1e-4)
