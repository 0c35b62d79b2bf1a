"""HybridMoE-1.2B's expert layer (router, routed experts and shared expert) beside its peers.

    python -m benchmarks.experts [--tokens 8192 32768] [--peers loop grouped_mm ragged_dot compiled]

It runs in bfloat16 on a GPU and in float32 on a CPU, and checks each peer's values before timing.
"""

import argparse
import functools
import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.expert_peers import jax_calls, ragged_dot_layer, to_torch, transformers_calls
from benchmarks.timing import milliseconds, report
from jaxdna.layers.execution import Execution
from jaxdna.layers.experts import ExpertsConfig, MixtureOfExperts, route
from jaxdna_kernels.backends import gpu

WIDTH = 1024
CONFIG = ExpertsConfig(hidden_width=2048)
DTYPE = Execution().compute_dtype
LAYER = MixtureOfExperts(CONFIG, Execution())
PEERS = {
    "loop": functools.partial(transformers_calls, CONFIG, implementation="eager"),
    "grouped_mm": functools.partial(transformers_calls, CONFIG, implementation="grouped_mm"),
    "compiled": functools.partial(transformers_calls, CONFIG, implementation="grouped_mm", compiled=True),
    "ragged_dot": functools.partial(jax_calls, functools.partial(ragged_dot_layer, CONFIG)),
}


def our_layer(params, x):
    variables = {"params": params, "router": {"bias": jnp.zeros(CONFIG.routed)}}
    return LAYER.apply(variables, x, jnp.ones(len(x), bool))[0]


def relative_error(theirs, ours):
    theirs = theirs if isinstance(theirs, jax.Array) else theirs.float().cpu()
    theirs, ours = np.asarray(theirs, np.float32), np.asarray(ours, np.float32)
    return float(np.linalg.norm(theirs - ours) / np.linalg.norm(ours))


def time_layer(params, x, cotangent, peers, rounds):
    calls = {"jaxdna": jax_calls(our_layer, params, x, cotangent)}
    y, d_x = calls["jaxdna"][0](), calls["jaxdna"][1]()[0]
    errors = {}
    for name in peers:
        forward, both = calls[name] = PEERS[name](params, x, cotangent)
        errors[name] = max(relative_error(forward(), y), relative_error(both()[0], d_x))
        if not errors[name] < (1e-4 if jnp.float32 == DTYPE else 2e-2):
            raise SystemExit(f"{name} differs from jaxdna by {errors[name]:.2g}")

    # One expert's first matmul, at the height at which XLA runs it fastest.
    rows, matrix = x if gpu() else x[:1024], params["gate_up"][0]
    dense = functools.partial(jax.jit(jnp.dot), rows, matrix)
    for which, (direction, passes) in enumerate({"forward": 1, "forward and backward": 3}.items()):
        times = milliseconds({"dense": dense} | {name: pair[which] for name, pair in calls.items()}, rounds)
        dense_rate = 2 * len(rows) * matrix.size / times.pop("dense") / 1e9
        rate = passes * len(x) * CONFIG.flops_per_base(WIDTH) / times["jaxdna"] / 1e9
        report(
            "expert layer",
            direction=direction,
            tokens=len(x),
            dtype=DTYPE.name,
            milliseconds=times,
            speedup={name: times[name] / times["jaxdna"] for name in peers},
            useful_tflops=rate,
            dense_tflops=dense_rate,
            share_of_dense=rate / dense_rate,
            errors=errors,
        )


def time_grouped_matmuls(params, x, rounds):
    """Each of the six launches by itself. Rates count routed rows, not the zeros that fill the tiles."""
    import torch

    from jaxdna_kernels.moe import triton_experts as ours
    from jaxdna_kernels.moe.dispatch import dispatch, take
    from jaxdna_kernels.moe.tiles import ALIGN

    gate_up, down = params["gate_up"], params["down"]

    @jax.jit
    def operands(x, router, gate_up):
        chosen, weights = route((x @ router).astype(float), jnp.zeros(CONFIG.routed), CONFIG)
        plan = dispatch(chosen, weights, CONFIG.routed, ALIGN)
        return plan, take(x, plan.token_of_row), *ours.swiglu(x, gate_up, plan, keep=True)

    def bound(function, *arrays, **settings):
        return functools.partial(jax.jit(functools.partial(function, **settings)), *arrays, plan)

    plan, rows, activated, projected = operands(x, params["router"]["kernel"], gate_up)
    routed = CONFIG.per_token * len(x)
    ends = torch.tensor(np.cumsum(np.asarray(plan.counts)), dtype=torch.int32, device="cuda")
    their_rows, their_matrices = to_torch(activated[:routed]), to_torch(down.mT).mT
    launches = {
        "gather, gate, up and SwiGLU": (gate_up, bound(ours.swiglu, x, gate_up, keep=True)),
        "down": (down, bound(ours.grouped_matmul, activated, down)),
        "back through down and SwiGLU": (down, bound(ours.swiglu_gradient, rows, down, projected)),
        "gradient of the input": (gate_up, bound(ours.grouped_matmul, projected, gate_up, transposed=True)),
        "gradient of gate and up": (gate_up, bound(ours.matrix_gradient, rows, projected)),
        "gradient of down": (down, bound(ours.matrix_gradient, activated, rows)),
        "down by torch": (
            down,
            lambda: torch.nn.functional.grouped_mm(their_rows, their_matrices, offs=ends),
        ),
    }
    times = milliseconds({name: call for name, (_, call) in launches.items()}, rounds)
    rates = {
        name: 2 * routed * matrices[0].size / times[name] / 1e9 for name, (matrices, _) in launches.items()
    }
    report("grouped matmuls", tokens=len(x), dtype=DTYPE.name, milliseconds=times, tflops=rates)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, nargs="+", default=[8192, 32768] if gpu() else [8192])
    # On a CPU, XLA pads `ragged_dot` to a dense product: ask for it with fewer tokens.
    usual_peers = ["loop", "grouped_mm", "ragged_dot"] if gpu() else ["loop", "grouped_mm"]
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=usual_peers)
    parser.add_argument("--rounds", type=int, default=5 if gpu() else 3)
    arguments = parser.parse_args()

    random = np.random.default_rng(0)

    def normal(shape, std=1.0):
        return jnp.asarray((std * random.standard_normal(shape, np.float32)).astype(DTYPE))

    shapes = jax.eval_shape(LAYER.init, jax.random.key(0), jnp.zeros((1, WIDTH)), jnp.ones(1, bool))
    params = jax.tree.map(lambda leaf: normal(leaf.shape, 0.02), shapes["params"])
    for tokens in arguments.tokens:
        x, cotangent = normal((tokens, WIDTH)), normal((tokens, WIDTH))
        time_layer(params, x, cotangent, arguments.peers, arguments.rounds)
        if gpu():
            time_grouped_matmuls(params, x, arguments.rounds)


if __name__ == "__main__":
    main()
