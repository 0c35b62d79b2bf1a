"""TrinityDNA for one unpadded sequence, in float64, with real convolutions and whole score matrices."""

import math

import jax
import numpy as np

COMPLEMENT = np.array([3, 2, 1, 0, 4, 5, 6])
GATES = {"identity": lambda x: x, "sigmoid": lambda x: 1 / (1 + np.exp(-x)), "tanh": np.tanh}


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def layer_norm(x, p):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * p["scale"] + p["bias"]


def convolve(x, p):
    size = len(p["kernel"])
    padded = np.pad(x, ((size // 2, size // 2), (0, 0)))
    return sum(padded[tap : tap + len(x)] @ p["kernel"][tap] for tap in range(size)) + p["bias"]


def rope(x):
    half = x.shape[1] // 2
    angles = np.outer(np.arange(len(x)), 10_000.0 ** (-np.arange(half) / half))
    turned = (x[:, :half] + 1j * x[:, half:]) * np.exp(1j * angles)
    return np.hstack([turned.real, turned.imag])


def attend(x, p, config):
    q, k, v = (np.hsplit(x @ p[name]["kernel"], config.heads) for name in ("query", "key", "value"))
    distance = abs(np.arange(len(x))[:, None] - np.arange(len(x)))
    heads = []
    for h in range(config.heads):
        weights = np.exp(rope(q[h]) @ rope(k[h]).T / math.sqrt(q[h].shape[1]))
        if config.multi_window:
            weights *= distance <= config.attention_radii[h * len(config.attention_radii) // config.heads]
        heads.append(weights / weights.sum(1, keepdims=True) @ v[h])
    return np.hstack(heads) @ p["output"]["kernel"]


def encode(ids, p, config):
    x, layers = p["embedding"]["embedding"][ids], []
    if config.groove_fusion:
        x = sum(gelu(convolve(x, p["groove_fusion"][f"conv_{size}"])) for size in (3, 5, 7))
    for i in range(config.layers):
        block = jax.tree.map(lambda stacked, i=i: stacked[i], p["blocks"])
        x = x + attend(layer_norm(x, block["attention_norm"]), block["attention"], config)
        u = layer_norm(x, block["feed_forward_norm"])
        gate, up, down = (block["feed_forward"][name]["kernel"] for name in ("gate", "up", "down"))
        x = x + (gelu(u @ gate) * (u @ up)) @ down
        layers.append(x)
    return layer_norm(x, p["final_norm"]), layers


def forward(params, ids, config):
    """The logits, the merged states and each layer's states."""
    p = jax.tree.map(lambda x: np.asarray(x, np.float64), params)
    y, layers = encode(ids, p["encoder"], config)
    if config.reverse_complement:
        other = encode(COMPLEMENT[ids][::-1], p["encoder"], config)[0][::-1]
        y = y + GATES[config.gate](other @ p["strand_gate"])
    return y @ p["head"]["kernel"], y, layers
