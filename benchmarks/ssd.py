"""The bidirectional scan beside mamba_ssm's Triton kernels, called twice with flips.

The convolution and the norm are left out on both sides.
"""

import functools

import jax
import numpy as np
import torch

from benchmarks.contest import Contest, Start, in_jax, in_torch, normal, to_torch
from benchmarks.pieces import BOTH, FORWARD, OURS
from jaxdna_kernels.ssd import bidirectional_ssd

HEAD_WIDTH, STATE, CHUNKS = 64, 128, (128, 256)


def contest(batch: int, length: int, heads: int) -> Contest:
    rng, positions = np.random.default_rng(0), (2, batch, length)
    step = np.logaddexp(0, rng.standard_normal((*positions, heads), np.float32) - 4)
    rate, skip = -rng.uniform(1, 16, (2, heads)).astype(np.float32), np.ones((2, heads), np.float32)
    x, cotangent = (normal(seed, (*positions, heads, HEAD_WIDTH)) for seed in (0, 1))
    b, c = (normal(seed, (*positions, STATE)) for seed in (2, 3))
    arrays = jax.device_put((x, step, rate, b, c, skip))

    def peer(chunk: int, name: str) -> Start:
        from benchmarks.peers.mamba_kernels import eager_scan

        forward, reverse = ([torch.from_dlpack(x)[d].requires_grad_() for x in arrays] for d in (0, 1))

        def one_way(x, step, rate, b, c, skip):
            return eager_scan(x, step, rate, b[:, :, None], c[:, :, None], chunk, skip)

        def both_ways():
            """With the flips that a BiMamba layer cannot avoid: of x, b, c and the steps, and of y."""
            return one_way(*forward), one_way(*(x.flip(1) if x.ndim > 1 else x for x in reverse)).flip(1)

        def values(results):
            y, *gradients = results
            return [torch.stack(pair) for pair in (y, *zip(gradients[::2], gradients[1::2], strict=True))]

        inputs = [x for pair in zip(forward, reverse, strict=True) for x in pair]
        return in_torch(name, both_ways, inputs, to_torch(cotangent).unbind(), values)

    peers = {f"mamba_ssm, chunk {chunk}": functools.partial(peer, chunk) for chunk in CHUNKS}
    return Contest(
        {OURS: in_jax(bidirectional_ssd, arrays, cotangent), **peers}, {FORWARD: None, BOTH: None}, 3e-2
    )
