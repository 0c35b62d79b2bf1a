"""One BiMamba-2 layer on the CPU, beside transformers' Mamba2 called in both directions.

Use the newest transformers: its Mamba2 was many times slower in 5.17.
"""

import functools

import jax
import numpy as np
import torch
from transformers.models.mamba2.modeling_mamba2 import Mamba2Config, Mamba2Mixer

from benchmarks.contest import Contest, Start, first_values, in_jax, in_torch, normal, to_torch
from benchmarks.pieces import BOTH, FORWARD, OURS
from jaxdna.layers.execution import Execution
from jaxdna.layers.mamba import BiMamba

CHUNKS = (64, 128, 256)


def peer_layer(params, width, chunk):
    """Both directions' mixers, holding our weights."""
    config = Mamba2Config(
        hidden_size=width,
        num_heads=2 * width // 64,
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


def contest(width: int, length: int) -> Contest:
    layer, segment_ids = BiMamba(Execution()), np.zeros((1, length), np.int32)
    x, cotangent = (normal(seed, (1, length, width)) for seed in (0, 1))
    variables = jax.jit(layer.init)(jax.random.key(1), x, segment_ids)

    def ours(x, variables, segment_ids):
        return layer.apply(variables, x, segment_ids)

    def peer(chunk: int, name: str) -> Start:
        mixers, rows = peer_layer(variables["params"], width, chunk), to_torch(x).requires_grad_()

        def forward():
            return (mixers[0](rows) + mixers[1](rows.flip(1)).flip(1)) / 2

        return in_torch(name, forward, [rows, *mixers.parameters()], to_torch(cotangent))

    contenders = {OURS: in_jax(ours, (x, variables, jax.device_put(segment_ids)), cotangent)}
    contenders |= {f"transformers, chunk {chunk}": functools.partial(peer, chunk) for chunk in CHUNKS}
    contenders = {name: first_values(2, contender) for name, contender in contenders.items()}
    return Contest(contenders, {FORWARD: None, BOTH: None}, 1e-4)
