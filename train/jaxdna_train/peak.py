"""The device's peak rate, which model FLOP utilisation is a share of."""

import functools
import timeit
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdna.layers.execution import Execution

# Dense TFLOP/s from NVIDIA's data sheets, by a part of the card's name. float32 means IEEE, not TF32.
_DATA_SHEETS: dict[str, dict[str, float]] = {
    "A100": {"bfloat16": 312, "float32": 19.5},
    "H100 80GB HBM3": {"bfloat16": 989, "float32": 67},
    "H100 PCIe": {"bfloat16": 756, "float32": 51},
    "H100 NVL": {"bfloat16": 835, "float32": 60},
    "H200 NVL": {"bfloat16": 835, "float32": 60},
    "H200": {"bfloat16": 989, "float32": 67},
}


class Peak(NamedTuple):
    flops: float
    source: str


def peak_rate(execution: Execution, device_kind: str) -> Peak:
    """From the data sheet for a known card, and otherwise from timing a matmul."""
    words = device_kind.replace("-", " ")
    for name, rates in _DATA_SHEETS.items():
        if f" {name} " in f" {words} ":
            return Peak(rates[execution.compute_dtype.name] * 1e12, "data sheet")
    return Peak(_matmul_rate(execution.compute_dtype, execution.precision), "measured matmul")


@functools.cache
def _matmul_rate(dtype: jnp.dtype, precision: jax.lax.Precision | None) -> float:
    size = 1024 if jax.default_backend() == "cpu" else 4096
    matrix = jax.device_put(np.random.default_rng(0).standard_normal((size, size), np.float32).astype(dtype))
    square = jax.jit(lambda x: jnp.dot(x, x, precision=precision))
    return 2 * size**3 / min(timeit.repeat(lambda: square(matrix).block_until_ready(), number=1, repeat=8))
