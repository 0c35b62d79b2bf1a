"""Each of the expert layer's six launches by itself. Rates count routed rows, not the zeros that fill tiles.

A value is the norm of a result, since our rows are padded to whole tiles and torch's are not.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.contest import Contest, Start, Trial, normal, to_torch
from benchmarks.experts import CONFIG, WIDTH, choose, random_parameters
from benchmarks.pieces import OURS
from jaxdna_kernels.moe import triton_experts as kernels
from jaxdna_kernels.moe.dispatch import dispatch, take
from jaxdna_kernels.moe.tiles import ALIGN


def contest(tokens: int) -> Contest:
    x, params = normal(0, (tokens, WIDTH)), random_parameters()
    gate_up, down = params["gate_up"], params["down"]

    @jax.jit
    def operands(x, params):
        plan = dispatch(*choose(x, params), CONFIG.routed, ALIGN)
        return plan, take(x, plan.token_of_row), *kernels.swiglu(x, params["gate_up"], plan, keep=True)

    plan, rows, activated, projected = operands(x, params)
    transposed = functools.partial(kernels.grouped_matmul, transposed=True)
    launches = {
        "gather, gate, up and SwiGLU": (gate_up, functools.partial(kernels.swiglu, keep=True), x, gate_up),
        "down": (down, kernels.grouped_matmul, activated, down),
        "back through down and SwiGLU": (down, kernels.swiglu_gradient, rows, down, projected),
        "gradient of the input": (gate_up, transposed, projected, gate_up),
        "gradient of gate and up": (gate_up, kernels.matrix_gradient, rows, projected),
        "gradient of down": (down, kernels.matrix_gradient, activated, rows),
    }
    routed = torch.tensor(np.asarray(plan.token_of_row) < tokens, device="cuda")

    def norm(result):
        first = to_torch(jax.tree.leaves(result)[0])
        return [(first[routed] if first.ndim == 2 else first).float().norm()]

    def ours(name: str) -> Start:
        _, kernel, *arrays = launches[name]
        return lambda: Trial(functools.partial(jax.jit(kernel), *arrays, plan), norm)

    def peer(name: str) -> Start | None:
        """The four that are plain products."""
        if "SwiGLU" in name:
            return None
        left, right = map(to_torch, launches[name][2:])
        left, right = (left[routed].mT, right[routed]) if right.ndim == 2 else (left[routed], right)
        right = right.mT if name == "gradient of the input" else right
        ends = to_torch(jnp.cumsum(plan.counts)).int()
        return lambda: Trial(lambda: F.grouped_mm(left, right, offs=ends), lambda y: [y.float().norm()])

    flops = {name: 2 * CONFIG.per_token * tokens * stack[0].size for name, (stack, *_) in launches.items()}
    return Contest({OURS: ours, "grouped matmul": peer}, flops, 1e-3)
