"""The gated feed-forward layer; `test_matmuls_pallas.py` covers its Pallas backend."""

import math

import jax.numpy as jnp
import numpy as np
import pytest

from jaxdna_kernels.checking import compare
from jaxdna_kernels.feed_forward import example, gated_feed_forward

FUNCTIONS = {
    "silu": lambda x: x / (1 + math.exp(-x)),
    "gelu": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
}


@pytest.mark.parametrize("activation", FUNCTIONS)
def test_the_reference_is_the_formula(activation):
    random = np.random.default_rng(0)
    shapes = (2, 3, 4), (4, 5), (4, 5), (5, 4)
    x, gate, up, down = arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
    expected = (np.vectorize(FUNCTIONS[activation])(x @ gate) * (x @ up)) @ down
    result = gated_feed_forward(*arrays, activation=activation, backend="reference")
    np.testing.assert_allclose(result, expected, atol=1e-4)


@pytest.mark.parametrize(("activation", "dtype"), [("silu", "bfloat16"), ("gelu", "float32")])
def test_values_and_gradients(activation, dtype):
    check = compare(example(jnp.dtype(dtype), activation), "xla")
    assert check.passed, check
