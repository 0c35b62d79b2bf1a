import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdna_kernels import moving_average
from jaxdna_kernels.checking import compare
from tests.kernels.triton_compile import assert_launches_fit


def test_reference_by_hand():
    values = jnp.array([[[2.0], [4.0], [8.0], [100.0]]])
    weights = jnp.array([[0.5, 0.25, 1.0, 0.5]])
    result = moving_average.bidirectional_moving_average(
        values, weights, segment_ids=jnp.array([[0, 0, 1, -1]]), backend="reference"
    )
    forward, reverse = np.array([1, 1.75, 8, 0]), np.array([1.5, 1, 8, 0])
    np.testing.assert_allclose(result[0, :, 0], (forward + reverse) / 2)


@pytest.mark.parametrize("backend", ["xla", "triton"])
@pytest.mark.parametrize("length", [1, 101])
def test_values_and_gradients(backend, length):
    check = compare(moving_average.example(jnp.dtype("float32"), length, width=3), backend)
    assert check.passed, check


def preset_launches():
    for width in (32, 64, 512):
        example = moving_average.example(jnp.dtype("float32"), width=width)
        jax.eval_shape(example.call, *example.arrays)


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_kernel_compiles_within_shared_memory(capability):
    assert len(assert_launches_fit(preset_launches, capability)) == 3
