"""The bidirectional scan on a GPU, beside mamba_ssm's Triton kernels called twice with flips.

    python -m benchmarks.ssd

mamba_ssm need only be on the path: its Triton kernels want no CUDA build.
"""

import functools
import importlib
import importlib.util
import sys

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.timing import milliseconds, report
from jaxdna_kernels.ssd import bidirectional_ssd

HEAD_WIDTH, STATE = 64, 128
# LDARNet-110M at batch 32: (batch, length, heads). Its inner stack sees a quarter of the bases.
CASES = {"outer": (32, 4096, 16), "inner": (32, 1024, 24)}


def import_peer():
    # The package's own __init__ imports its CUDA extension.
    sys.modules["mamba_ssm"] = importlib.util.module_from_spec(importlib.util.find_spec("mamba_ssm"))
    return importlib.import_module("mamba_ssm.ops.triton.ssd_combined").mamba_chunk_scan_combined


def inputs(batch, length, heads):
    keys = iter(jax.random.split(jax.random.key(0), 8))

    def normal(*shape):
        return jax.random.normal(next(keys), (2, batch, length, *shape), jnp.bfloat16)

    step = jax.nn.softplus(normal(heads).astype(jnp.float32) - 4)
    rate = -jax.random.uniform(next(keys), (2, heads), minval=1, maxval=16)
    x, dy = normal(heads, HEAD_WIDTH), normal(heads, HEAD_WIDTH)
    return (x, step, rate, normal(STATE), normal(STATE), jnp.ones((2, heads))), dy


def peer_both_ways(peer, chunk, forward, reverse):
    """The flips that a BiMamba layer cannot avoid: one of x, b, c and the steps, and one of y."""

    def one_way(x, step, rate, b, c, skip):
        return peer(x, step, rate, b[:, :, None], c[:, :, None], chunk, D=skip)

    flipped = [t.flip(1) if t.ndim > 1 else t for t in reverse]
    return one_way(*forward), one_way(*flipped).flip(1)


def run(name, peer, chunks=(128, 256)):
    arrays, dy = inputs(*CASES[name])
    ours = jax.jit(functools.partial(bidirectional_ssd, backend="triton"))
    ours_with_backward = jax.jit(lambda dy, *xs: (lambda y, vjp: (y, vjp(dy)))(*jax.vjp(ours, *xs)))
    forward, reverse = ([torch.from_dlpack(x[d]).clone().requires_grad_() for x in arrays] for d in (0, 1))
    peer_dy = [torch.from_dlpack(dy[d]).clone() for d in (0, 1)]

    def theirs(chunk):
        with torch.no_grad():
            return peer_both_ways(peer, chunk, forward, reverse)

    def theirs_with_backward(chunk):
        return torch.autograd.grad(peer_both_ways(peer, chunk, forward, reverse), forward + reverse, peer_dy)

    y, gradients = ours_with_backward(dy, *arrays)
    peer_gradients = theirs_with_backward(chunks[-1])
    pairs = [
        (y, theirs(chunks[-1])),
        *((g, peer_gradients[i :: len(arrays)]) for i, g in enumerate(gradients)),
    ]
    differences = [
        float((torch.from_dlpack(a).float() - torch.stack(b).float()).norm() / torch.stack(b).float().norm())
        for a, b in pairs
    ]
    np.testing.assert_array_less(differences, 0.03)
    del y, gradients, peer_gradients, pairs

    for passes, our_call, their_call in [
        ("forward", lambda: ours(*arrays), theirs),
        ("forward and backward", lambda: ours_with_backward(dy, *arrays), theirs_with_backward),
    ]:
        peers = {f"mamba_ssm, chunk {chunk}": functools.partial(their_call, chunk) for chunk in chunks}
        times = milliseconds({"jaxdna": our_call, **peers})
        speed_up = min(times[peer_name] for peer_name in peers) / times["jaxdna"]
        report("ssd", case=name, passes=passes, ms=times, speed_up=speed_up, difference=max(differences))


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        run(case, import_peer())
