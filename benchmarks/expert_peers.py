"""The expert layer as others compute it, on our layer's parameters.

Each builder returns `(forward, both)`. `both` gives the gradient of the input first, and computes
those of all parameters too.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdna.layers.experts import route


def jax_calls(layer, params, x, cotangent):
    def both(params, x, cotangent):
        y, pull_back = jax.vjp(lambda x, params: layer(params, x), x, params)
        return *pull_back(cotangent), y

    forward, both = jax.jit(layer), jax.jit(both)
    return lambda: forward(params, x), lambda: both(params, x, cotangent)


def ragged_dot_layer(config, params, x):
    logits = jnp.dot(x.astype(float), params["router"]["kernel"].astype(float), precision="highest")
    chosen, weights = route(logits, jnp.zeros(config.routed), config)
    order = jnp.argsort(chosen.ravel())
    sizes = jnp.bincount(chosen.ravel(), length=config.routed)
    # Both gathers are permutations, so that their gradients need no atomic sums.
    rows = jnp.repeat(x, config.per_token, axis=0).at[order].get(unique_indices=True)
    gate, up = jnp.split(jax.lax.ragged_dot(rows, params["gate_up"], sizes), 2, axis=1)
    rows = jax.lax.ragged_dot(jax.nn.silu(gate) * up, params["down"], sizes)
    rows = rows.at[jnp.argsort(order)].get(unique_indices=True).reshape(*chosen.shape, -1)
    gate, up, down = (params["shared"][name]["kernel"] for name in ("gate", "up", "down"))
    return (rows * weights[..., None]).sum(axis=1).astype(x.dtype) + (jax.nn.silu(x @ gate) * (x @ up)) @ down


def to_torch(array):
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    return torch.from_numpy(np.array(array, np.float32, order="C")).to(
        device, getattr(torch, array.dtype.name)
    )


def transformers_calls(config, params, x, cotangent, implementation, compiled=False):
    """`DeepseekV3MoE`, with its loop over the experts ("eager") or torch's "grouped_mm"."""
    import torch
    from transformers import DeepseekV3Config
    from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3MoE

    def weight(kernel):
        return torch.nn.Parameter(to_torch(kernel.mT))

    settings = DeepseekV3Config(
        hidden_size=x.shape[1],
        moe_intermediate_size=config.hidden_width,
        n_routed_experts=config.routed,
        n_shared_experts=config.shared,
        num_experts_per_tok=config.per_token,
        n_group=config.groups,
        topk_group=config.kept_groups,
        routed_scaling_factor=config.scale,
        experts_implementation=implementation,
    )
    with torch.device("meta"):
        layer = DeepseekV3MoE(settings)
    layer.gate.weight = weight(params["router"]["kernel"])
    layer.gate.e_score_correction_bias = to_torch(jnp.zeros(config.routed))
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

    x, cotangent = to_torch(x).requires_grad_(), to_torch(cotangent)
    inputs = [x, *layer.parameters()]
    call = torch.compile(layer, dynamic=False) if compiled else layer

    def both():
        return torch.autograd.grad(call(x), inputs, cotangent, allow_unused=True)

    return torch.no_grad()(lambda: call(x)), both
