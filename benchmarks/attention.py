"""Attention beside its peers, on the same inputs and in the same run.

    python -m benchmarks.attention [CASE ...] [--only NAME ...]

Every contender's output and gradients are checked before it is timed. A peer that cannot express a
case, or gets it wrong, is listed under `left_out` with the reason.
"""

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.timing import milliseconds, report
from jaxdna_kernels.attention import KERNEL, attention, visible_pairs
from jaxdna_kernels.backends import gpu


class Case(NamedTuple):
    batch: int
    length: int
    heads: int
    head_size: int
    group_radii: tuple[int, ...] | None
    """One for each equal, contiguous group of heads."""

    @property
    def radii(self) -> tuple[int, ...]:
        groups = self.group_radii or (self.length,)
        return tuple(radius for radius in groups for _ in range(self.heads // len(groups)))


MULTI_WINDOW = (64, 256, 1024, 4096)
GPU_CASES = {
    "trinity-1b": Case(4, 8192, 16, 128, MULTI_WINDOW),
    "ldarnet-110m": Case(32, 4096, 16, 32, (1023,)),
    "hybridmoe-1.2b": Case(2, 8192, 8, 256, None),
    "trinity-1b-long": Case(1, 102_400, 16, 128, MULTI_WINDOW),
}
CPU_CASES = {
    "trinity-6m": Case(1, 8192, 4, 64, MULTI_WINDOW),
    "trinity-1b": Case(1, 8192, 16, 128, MULTI_WINDOW),
}
DEFAULT_CASES = 3
LARGEST_MASK_BYTES = 2**32


class Contender(NamedTuple):
    """Calls on inputs that are already in the layout that suits it."""

    forward: Callable[[], Any]
    with_backward: Callable[[], Any]
    """Gives the output, dq, dk and dv."""
    to_jax: Callable[[Any], jax.Array] = jnp.asarray


def in_jax(function: Callable[..., jax.Array], arrays: list[jax.Array]) -> Contender:
    @jax.jit
    def with_backward(q: jax.Array, k: jax.Array, v: jax.Array, d_out: jax.Array) -> tuple[jax.Array, ...]:
        out, pull_back = jax.vjp(function, q, k, v)
        return out, *pull_back(d_out)

    return Contender(functools.partial(jax.jit(function), *arrays[:3]), lambda: with_backward(*arrays))


def in_torch(function: Callable[..., torch.Tensor], arrays: list[jax.Array], groups: int = 1) -> Contender:
    """With several `groups`, they become the heads and their members join the batch, to share a mask."""
    batch, length, heads, size = arrays[0].shape
    members = heads // groups if groups > 1 else 1
    q, k, v, d_out = (
        torch.from_dlpack(x.reshape(batch, length, -1, members, size).transpose(0, 3, 2, 1, 4)).flatten(0, 1)
        for x in arrays
    )
    inputs = [x.detach().requires_grad_() for x in (q, k, v)]

    def with_backward() -> tuple[torch.Tensor, ...]:
        out = function(*inputs)
        return out.detach(), *torch.autograd.grad(out, inputs, d_out)

    def to_jax(x: torch.Tensor) -> jax.Array:
        restored = x.unflatten(0, (batch, members)).permute(0, 3, 2, 1, 4).flatten(2, 3)
        return jnp.from_dlpack(restored.contiguous())

    return Contender(lambda: function(*inputs).detach(), with_backward, to_jax)


def ours(backend: str, case: Case, arrays: list[jax.Array]) -> Contender:
    return in_jax(functools.partial(attention, radius=case.radii, backend=backend), arrays)


def jax_cudnn(case: Case, arrays: list[jax.Array]) -> Contender:
    if case.group_radii:
        raise NotImplementedError("it has no two-sided window")
    return in_jax(functools.partial(jax.nn.dot_product_attention, implementation="cudnn"), arrays)


def torch_sdpa(backend: SDPBackend, case: Case, arrays: list[jax.Array]) -> Contender:
    """The mask is made beforehand, in the additive form that the kernels read."""
    mask, groups = None, len(case.group_radii or (None,))
    if case.group_radii:
        if backend == SDPBackend.FLASH_ATTENTION and gpu():
            raise NotImplementedError("it takes no mask on a GPU")
        if groups * case.length**2 * arrays[0].itemsize > LARGEST_MASK_BYTES:
            raise NotImplementedError("its mask is too large")
        like = torch.from_dlpack(arrays[0])
        mask = like.new_full((1, groups, case.length, case.length), -torch.inf)
        for plane, radius in zip(mask[0], case.group_radii, strict=True):
            plane.masked_fill_(torch.ones_like(plane, dtype=torch.bool).tril_(radius).triu_(-radius), 0)

    def function(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(q, k, v, mask)

    return in_torch(function, arrays, groups)


def window_block_mask(case: Case, block: int = 128) -> BlockMask:
    """What `create_block_mask` gives for the windows, without its pass over every pair."""
    radii = torch.tensor(case.radii, dtype=torch.int32, device="cuda" if gpu() else "cpu")
    first = torch.arange(0, case.length, block, device=radii.device)
    apart, radius = (first[:, None] - first).abs(), radii[None, :, None, None]
    whole = apart + block - 1 <= radius
    partly = (apart - block + 1 <= radius) & ~whole

    def listed(chosen: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return chosen.sum(-1).int(), chosen.int().argsort(dim=-1, descending=True, stable=True).int()

    return BlockMask.from_kv_blocks(
        *listed(partly), *listed(whole), block, lambda _, head, i, j: (i - j).abs() <= radii[head]
    )


def torch_flex(autotune: bool, tma: bool, case: Case, arrays: list[jax.Array]) -> Contender:
    """Compiled for this shape alone, with its block mask made beforehand."""
    block_mask = window_block_mask(case) if case.group_radii else None
    mode = "max-autotune-no-cudagraphs" if autotune else None
    compiled = torch.compile(flex_attention, dynamic=False, mode=mode)
    return in_torch(
        functools.partial(compiled, block_mask=block_mask, kernel_options={"USE_TMA": tma}), arrays
    )


def builders(autotune: bool) -> dict[str, Callable[[Case, list[jax.Array]], Contender]]:
    flash = functools.partial(torch_sdpa, SDPBackend.FLASH_ATTENTION)
    if not gpu():
        return {"xla": functools.partial(ours, "xla"), "torch_sdpa": flash}
    return {
        **{backend: functools.partial(ours, backend) for backend in KERNEL.gpu_backends},
        "flex": functools.partial(torch_flex, autotune, False),
        "flex_tma": functools.partial(torch_flex, autotune, True),
        "torch_flash": flash,
        "torch_cudnn": functools.partial(torch_sdpa, SDPBackend.CUDNN_ATTENTION),
        "jax_cudnn": jax_cudnn,
    }


@jax.jit
def relative_error(x: jax.Array, exact: jax.Array) -> jax.Array:
    return jnp.linalg.norm(x.astype(jnp.float32) - exact) / jnp.linalg.norm(exact)


def exact_rows(case: Case, arrays: list[jax.Array]) -> tuple[np.ndarray, jax.Array]:
    """Some queries, and their outputs from the definition in float32."""
    rows = np.linspace(0, case.length - 1, 64).astype(np.int32)

    @jax.jit
    def attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        near = jnp.abs(rows[:, None] - jnp.arange(case.length)) <= jnp.array(case.radii)[:, None, None]
        with jax.default_matmul_precision("highest"):
            exact = (x.astype(jnp.float32) for x in (q[:, rows], k, v))
            return jax.nn.dot_product_attention(*exact, mask=near[None])

    return rows, attend(*arrays[:3])


def run(name: str, case: Case, only: list[str] | None, autotune: bool, backward: bool) -> None:
    dtype, limit = (jnp.bfloat16, 1e-2) if gpu() else (jnp.float32, 1e-4)
    keys = jax.random.split(jax.random.key(0, impl="rbg"), 4)
    arrays = [jax.random.normal(key, case[:4], jnp.float32).astype(dtype) for key in keys]
    rows, exact = exact_rows(case, arrays)
    contenders, errors, left_out, gradients = {}, {}, {}, None
    for contender_name, build in builders(autotune).items():
        if only and contender_name not in only:
            continue
        print(f"{name}: compiling and checking {contender_name}", file=sys.stderr, flush=True)
        try:
            contender = build(case, arrays)
            error = [relative_error(contender.to_jax(contender.forward())[:, rows], exact)]
            if backward:
                # Gradients are compared with the first contender's.
                own = [contender.to_jax(x)[:, rows].astype(jnp.float32) for x in contender.with_backward()]
                gradients = gradients or own
                error += map(relative_error, own, gradients)
        except RuntimeError as refusal:
            left_out[contender_name] = str(refusal).splitlines()[0]
            continue
        errors[contender_name] = float(np.max(error))
        if errors[contender_name] <= limit:
            contenders[contender_name] = contender
        else:
            left_out[contender_name] = "wrong values"

    flops = 4 * case.batch * case.head_size * visible_pairs(case.length, case.heads, case.radii)
    figures = {}
    # The backward pass counts as 2.5 forward passes, whatever a kernel recomputes.
    for part, passes in {"forward": 1, "with_backward": 3.5}.items() if backward else [("forward", 1)]:
        times = milliseconds({key: getattr(contender, part) for key, contender in contenders.items()}, 3)
        figures[f"{part}_ms"] = {key: round(ms, 3) for key, ms in times.items()}
        figures[f"{part}_tflops"] = {key: round(passes * flops / ms / 1e9, 3) for key, ms in times.items()}
    shape = case._asdict() | {"dtype": jnp.dtype(dtype).name}
    report("attention", case=name, **shape, **figures, errors=errors, left_out=left_out)


def main() -> None:
    cases = GPU_CASES if gpu() else CPU_CASES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(cases)}")
    parser.add_argument("--only", nargs="+", choices=list(builders(False)), help="these contenders alone")
    parser.add_argument("--autotune", action="store_true", help="let FlexAttention search its tiles (slow)")
    parser.add_argument("--forward", action="store_true", help="leave out the backward pass")
    options = parser.parse_args()
    # Past this many shapes, torch would fall back on a slow FlexAttention.
    torch._dynamo.config.recompile_limit = 64
    for name in options.cases or list(cases)[:DEFAULT_CASES]:
        if name not in cases:
            parser.error(f"no case {name!r} on this device; choose from {', '.join(cases)}")
        run(name, cases[name], options.only, options.autotune, not options.forward)


if __name__ == "__main__":
    main()
