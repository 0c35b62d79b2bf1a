"""Each of the expert layer's six launches on Hopper. Rates count routed rows, not the zeros that fill tiles.

A value is the norm of a result, since our rows are padded to whole tiles and torch's are not.
"""

import functools

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

from benchmarks.contest import Contest, Start, Trial, normal, to_torch
from benchmarks.experts import CONFIG, WIDTH, choose, random_parameters
from benchmarks.pieces import OURS
from jaxdna_kernels.moe import pallas_matmuls as kernels
from jaxdna_kernels.moe.dispatch import dispatch, take
from jaxdna_kernels.moe.pallas_pipeline import TILE


def contest(tokens: int) -> Contest:
    params = random_parameters()
    gate_up, down = params["gate_up"], params["down"]
    gated = functools.partial(kernels.gated, activation="silu", keep=True)
    back = functools.partial(kernels.gated_gradient, activation="silu")

    @jax.jit
    def operands(x, params):
        plan = dispatch(*choose(x, params), CONFIG.routed, TILE)
        rows = take(x, plan.token_of_row)
        groups = kernels.Groups.of(plan.starts, plan.counts, len(rows))
        activated, projected = gated(rows, params["gate_up"], groups)
        d_projected = back(rows, params["down"], projected, groups)
        return (
            plan.token_of_row < tokens,
            jnp.cumsum(plan.counts),
            groups,
            rows,
            activated,
            projected,
            d_projected,
        )

    routed, ends, groups, rows, activated, projected, d_projected = operands(
        normal(0, (tokens, WIDTH)), params
    )
    routed, ends = to_torch(routed), to_torch(ends).int()

    def compact(array: jax.Array) -> torch.Tensor:
        """The routed rows, whichever axis holds them."""
        tensor = to_torch(array)
        return tensor.movedim(array.shape.index(len(rows)), 0)[routed].contiguous()

    def norm(result):
        first = jax.tree.leaves(result)[0]
        return [(compact(first) if len(rows) in first.shape else to_torch(first)).float().norm()]

    def transposed(kernel):
        return functools.partial(kernel, transposed=True)

    # The matrices, our kernel and its operands, and the factors for torch where it is a plain product.
    launches = {
        "gate, up and SwiGLU": (gate_up, gated, (rows, gate_up), None),
        "down": (down, kernels.narrow, (activated, down), lambda: (compact(activated), to_torch(down))),
        "back through down and SwiGLU": (down, back, (rows, down, projected), None),
        "gradient of the input": (
            gate_up,
            transposed(kernels.narrow),
            (d_projected, gate_up),
            lambda: (compact(d_projected), to_torch(gate_up).mT),
        ),
        "gradient of gate and up": (
            gate_up,
            transposed(kernels.matrix_gradient),
            (d_projected, rows),
            lambda: (compact(rows).mT, compact(d_projected)),
        ),
        "gradient of down": (
            down,
            kernels.matrix_gradient,
            (activated, rows),
            lambda: (compact(activated).mT, compact(rows)),
        ),
    }

    def ours(name: str) -> Start:
        _, kernel, arrays, _ = launches[name]
        return lambda: Trial(functools.partial(jax.jit(kernel), *arrays, groups), norm)

    def peer(name: str) -> Start | None:
        if not (factors := launches[name][-1]):
            return None
        run = functools.partial(F.grouped_mm, *factors(), offs=ends)
        return lambda: Trial(run, lambda product: [product.float().norm()])

    flops = {name: 2 * CONFIG.per_token * tokens * stack[0].size for name, (stack, *_) in launches.items()}
    return Contest({OURS: ours, "grouped matmul": peer}, flops, 1e-3)
