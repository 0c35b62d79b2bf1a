"""LoRA: each projection stays frozen, and gains a trained product of two thin matrices.

The product is added to the weights before the model runs, so the fused kernels run unchanged and
the result is an ordinary model.
"""

import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import PyTree

from jaxdna.models.base import ParameterPath
from jaxdna.models.head import TASK_HEAD
from jaxdna.parallel.rules import EXPERT_TENSORS

# Each mirrors the model's own tree, so a factor of routed experts is split over devices as they are.
INWARD, OUTWARD = FACTORS = ("lora_in", "lora_out")

_NEVER_ADAPTED = frozenset(("head", "router", "groove_fusion"))


def new_factors(params: PyTree, rank: int, rng: np.random.Generator) -> PyTree:
    """Their product starts at zero. Stacked layers and experts each get their own."""
    factors = {}
    for path, weights in traverse_util.flatten_dict(params).items():
        if path[-1] in ("kernel", *EXPERT_TENSORS) and _NEVER_ADAPTED.isdisjoint(path):
            *stack, inputs, outputs = weights.shape
            inward = rng.standard_normal((*stack, inputs, rank), np.float32) / np.float32(inputs**0.5)
            factors[INWARD, *path] = inward
            factors[OUTWARD, *path] = np.zeros((*stack, rank, outputs), np.float32)
    return traverse_util.unflatten_dict(factors)


def is_frozen(path: ParameterPath) -> bool:
    return path[0] not in (*FACTORS, TASK_HEAD)


def merged(params: PyTree) -> PyTree:
    """`params` with any factors multiplied into the weights that they adapt."""
    leaves = traverse_util.flatten_dict({name: x for name, x in params.items() if name not in FACTORS})
    outward = traverse_util.flatten_dict(params.get(OUTWARD, {}))
    for path, inward in traverse_util.flatten_dict(params.get(INWARD, {})).items():
        leaves[path] = leaves[path] + jnp.matmul(inward, outward[path], precision="highest")
    return traverse_util.unflatten_dict(leaves)
