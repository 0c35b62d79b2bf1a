"""HybridMoE-1.2B's expert layer (router, routed experts and shared expert) beside its peers."""

import functools

import jax
import jax.numpy as jnp
import torch
from jaxtyping import PyTree

from benchmarks.contest import Contest, Start, first_values, in_jax, in_torch, normal, to_torch
from benchmarks.pieces import BOTH, FORWARD, OURS
from jaxdna.layers.execution import Execution
from jaxdna.layers.experts import ExpertsConfig, MixtureOfExperts, route
from jaxdna_kernels.backends import gpu

WIDTH = 1024
CONFIG = ExpertsConfig(hidden_width=2048)
LAYER = MixtureOfExperts(CONFIG, Execution())


def random_parameters() -> PyTree:
    shapes = jax.eval_shape(LAYER.init, jax.random.key(0), jnp.zeros((1, WIDTH)), jnp.ones(1, bool))
    leaves, structure = jax.tree.flatten(shapes["params"])
    return structure.unflatten(normal(2 + seed, leaf.shape, 0.02) for seed, leaf in enumerate(leaves))


def our_layer(x: jax.Array, params: PyTree) -> jax.Array:
    variables = {"params": params, "router": {"bias": jnp.zeros(CONFIG.routed)}}
    return LAYER.apply(variables, x, jnp.ones(len(x), bool))[0]


def choose(x: jax.Array, params: PyTree) -> tuple[jax.Array, jax.Array]:
    logits = jnp.dot(x.astype(float), params["router"]["kernel"].astype(float), precision="highest")
    return route(logits, jnp.zeros(CONFIG.routed), CONFIG)


def ragged_dot_layer(x: jax.Array, params: PyTree) -> jax.Array:
    chosen, weights = choose(x, params)
    order = jnp.argsort(chosen.ravel())
    sizes = jnp.bincount(chosen.ravel(), length=CONFIG.routed)
    # Both gathers are permutations, so that their gradients need no atomic sums.
    rows = jnp.repeat(x, CONFIG.per_token, axis=0).at[order].get(unique_indices=True)
    gate, up = jnp.split(jax.lax.ragged_dot(rows, params["gate_up"], sizes), 2, axis=1)
    rows = jax.lax.ragged_dot(jax.nn.silu(gate) * up, params["down"], sizes)
    rows = rows.at[jnp.argsort(order)].get(unique_indices=True).reshape(*chosen.shape, -1)
    gate, up, down = (params["shared"][name]["kernel"] for name in ("gate", "up", "down"))
    return (rows * weights[..., None]).sum(axis=1).astype(x.dtype) + (jax.nn.silu(x @ gate) * (x @ up)) @ down


def transformers_layer(params: PyTree, implementation: str) -> torch.nn.Module:
    """`DeepseekV3MoE`, with its loop over the experts ("eager") or torch's "grouped_mm"."""
    from transformers import DeepseekV3Config
    from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3MoE

    def weight(kernel: jax.Array) -> torch.nn.Parameter:
        return torch.nn.Parameter(to_torch(kernel).mT.contiguous())

    settings = DeepseekV3Config(
        hidden_size=WIDTH,
        moe_intermediate_size=CONFIG.hidden_width,
        n_routed_experts=CONFIG.routed,
        n_shared_experts=CONFIG.shared,
        num_experts_per_tok=CONFIG.per_token,
        n_group=CONFIG.groups,
        topk_group=CONFIG.kept_groups,
        routed_scaling_factor=CONFIG.scale,
        experts_implementation=implementation,
    )
    with torch.device("meta"):
        layer = DeepseekV3MoE(settings)
    layer.gate.weight = weight(params["router"]["kernel"])
    layer.gate.e_score_correction_bias = to_torch(jnp.zeros(CONFIG.routed))
    for name in ("gate", "up", "down"):
        getattr(layer.shared_experts, f"{name}_proj").weight = weight(params["shared"][name]["kernel"])
    for name in ("gate_up", "down"):
        # The loop is faster with each expert's own parameter, as transformers 4 had it: the gradient
        # of a slice fills the whole stack with zeros.
        stack = weight(params[name])
        if implementation == "eager":
            stack = torch.nn.ParameterList(stack.detach().unbind())
        delattr(layer.experts, f"{name}_proj")
        setattr(layer.experts, f"{name}_proj", stack)
    return layer


def contest(tokens: int) -> Contest:
    x, cotangent, params = normal(0, (tokens, WIDTH)), normal(1, (tokens, WIDTH)), random_parameters()

    def peer(implementation: str, compiled: bool, name: str) -> Start:
        layer, rows = transformers_layer(params, implementation), to_torch(x).requires_grad_()
        call = torch.compile(layer, dynamic=False) if compiled else layer
        return in_torch(name, lambda: call(rows), [rows, *layer.parameters()], to_torch(cotangent))

    contenders = {
        OURS: in_jax(our_layer, (x, params), cotangent),
        "transformers' loop": functools.partial(peer, "eager", False),
        "grouped matmul": functools.partial(peer, "grouped_mm", False),
    }
    if gpu():
        contenders["grouped matmul, compiled"] = functools.partial(peer, "grouped_mm", True)
        # On a CPU, XLA pads it to a dense product.
        contenders["ragged_dot"] = in_jax(ragged_dot_layer, (x, params), cotangent)
    flops = tokens * CONFIG.flops_per_base(WIDTH)
    contenders = {name: first_values(2, contender) for name, contender in contenders.items()}
    return Contest(contenders, {FORWARD: flops, BOTH: 3 * flops}, 2e-2 if gpu() else 1e-4)
