"""Tile sizes of the Triton kernels."""

import jax.numpy as jnp

from jaxdna_kernels.backends import gpu

# Tuned on an H100. `programs` is how many fill the card: rows are cut into spans or strips to reach it.
HOPPER: dict[str, dict[str, int]] = {
    "scan": {"chunk": 128, "programs": 264},
    "chunk_states": {"num_warps": 4, "num_stages": 3},
    "chunk_outputs": {"ROWS": 128, "num_warps": 8, "num_stages": 3},
    "pair_gradients": {"ROWS": 64, "num_warps": 4, "num_stages": 3},
    "projection_gradients": {"ROWS": 128, "num_warps": 8, "num_stages": 3},
    "convolve": {"STRIPS": 1, "steps": 32, "programs": 1024, "CHANNELS": 256, "num_warps": 2, "GROUP": 4},
    "convolve_backward": {
        "STRIPS": 1,
        "steps": 128,
        "programs": 2048,
        "CHANNELS": 128,
        "num_warps": 2,
        "GROUP": 4,
    },
    "gated_norm": {"elements": 2048, "num_warps": 4},
    "gated_norm_backward": {"elements": 1024, "programs": 528, "num_warps": 4, "STAGES": 3},
}

# These serve every other card, so they keep within the 99 KB of shared memory that the smallest has.
AMPERE = HOPPER | {
    "chunk_states": {"num_warps": 4, "num_stages": 2},
    "chunk_outputs": {"ROWS": 64, "num_warps": 8, "num_stages": 2},
    "projection_gradients": {"ROWS": 64, "num_warps": 8, "num_stages": 3},
}

# IEEE dots use no tensor cores and hold their operands in registers.
FLOAT32 = HOPPER | {
    "scan": {"chunk": 32, "programs": 264},
    "chunk_states": {"num_warps": 8, "num_stages": 2},
    "chunk_outputs": {"ROWS": 32, "num_warps": 8, "num_stages": 1},
    "pair_gradients": {"ROWS": 32, "num_warps": 8, "num_stages": 1},
    "projection_gradients": {"ROWS": 32, "num_warps": 8, "num_stages": 1},
}


def tiles(kernel: str, dtype: jnp.dtype) -> dict:
    if dtype == jnp.float32:
        return dict(FLOAT32[kernel])
    card = gpu()
    return dict((HOPPER if card and card.compute_capability == 90 else AMPERE)[kernel])
