"""One BiMamba-2 layer on the CPU in float32, beside transformers' Mamba2 called in both directions.

    python -m benchmarks.mamba_layer

The peer runs at each of several chunk sizes, and its best one counts. Use the newest transformers:
its Mamba2 was many times slower in 5.17.
"""

import functools

import jax
import numpy as np
import torch
from transformers.models.mamba2.modeling_mamba2 import Mamba2Config, Mamba2Mixer

from benchmarks.timing import milliseconds, report
from jaxdna.layers.execution import Execution
from jaxdna.layers.mamba import BiMamba

WIDTH, LENGTH, CHUNKS = 512, 4096, (64, 128, 256)


def peer_layer(params, chunk):
    """Both directions' mixers, holding our weights."""
    config = Mamba2Config(
        hidden_size=WIDTH,
        num_heads=2 * WIDTH // 64,
        head_dim=64,
        state_size=128,
        n_groups=1,
        chunk_size=chunk,
    )
    mixers = torch.nn.ModuleList(Mamba2Mixer(config, layer_idx=0) for _ in range(2))
    for d, mixer in enumerate(mixers):
        weights = {
            "in_proj.weight": params["input"]["kernel"].T,
            "out_proj.weight": params["output"]["kernel"].T,
            "conv1d.weight": params["conv_kernel"][d].T[:, None],
            "conv1d.bias": params["conv_bias"][d],
            "dt_bias": params["step_bias"][d],
            "A_log": params["log_decay_rate"][d],
            "D": params["skip"][d],
            "norm.weight": params["scale"][d],
        }
        mixer.load_state_dict({name: torch.tensor(np.array(value)) for name, value in weights.items()})
    return mixers


def peer_forward(mixers, x):
    return (mixers[0](x) + mixers[1](x.flip(1)).flip(1)) / 2


def peer_gradients(mixers, x):
    return torch.autograd.grad(peer_forward(mixers, x).square().sum(), [x, *mixers.parameters()])


def main():
    layer = BiMamba(Execution(dtype="float32"))
    x = jax.random.normal(jax.random.key(0), (1, LENGTH, WIDTH))
    segment_ids = jax.numpy.zeros((1, LENGTH), int)
    variables = jax.jit(layer.init)(jax.random.key(1), x, segment_ids)
    forward = jax.jit(layer.apply)
    gradients = jax.jit(jax.grad(lambda *arguments: (layer.apply(*arguments) ** 2).sum(), argnums=(0, 1)))
    peers = {f"transformers, chunk {chunk}": peer_layer(variables["params"], chunk) for chunk in CHUNKS}
    peer_x = torch.tensor(np.array(x), requires_grad=True)

    mixers = next(iter(peers.values()))
    expected = peer_forward(mixers, peer_x).detach(), peer_gradients(mixers, peer_x)[0]
    for ours, theirs in zip(
        (forward(variables, x, segment_ids), gradients(variables, x, segment_ids)[1]), expected, strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * float(theirs.abs().max()))

    for passes, ours, theirs in [
        ("forward", forward, torch.no_grad()(peer_forward)),
        ("forward and backward", gradients, peer_gradients),
    ]:
        contenders = {name: functools.partial(theirs, mixers, peer_x) for name, mixers in peers.items()}
        times = milliseconds(
            {"jaxdna": functools.partial(ours, variables, x, segment_ids), **contenders}, rounds=3
        )
        speed_up = min(times[name] for name in peers) / times["jaxdna"]
        report("mamba_layer", passes=passes, ms=times, speed_up=speed_up)


if __name__ == "__main__":
    main()
