import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdna.layers.rotary import rotate
from jaxdna_kernels.backends import Gpu, assume_gpu


@pytest.mark.parametrize("card", [None, Gpu("NVIDIA H100", 90)])
@pytest.mark.parametrize(("start", "size"), [(0, 10), (6, 18)])
@pytest.mark.parametrize(
    ("interleaved", "real", "imaginary"), [(True, [0, 2, 4], [1, 3, 5]), (False, [0, 1, 2], [3, 4, 5])]
)
def test_pairs_turn_as_complex_numbers(interleaved, real, imaginary, start, size, card):
    x = np.random.default_rng(0).standard_normal((2, 3, 2, size)).astype(np.float32)
    positions, real, imaginary = (
        np.array([[0, 1, 2], [7, 0, 90]]),
        np.add(real, start),
        np.add(imaginary, start),
    )
    angles = positions[:, :, None, None] * 500.0 ** (-np.arange(3) / 3)
    turned = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles)
    expected = x.copy()
    expected[..., real], expected[..., imaginary] = turned.real, turned.imag
    turn = functools.partial(rotate, base=500.0, start=start, width=6, interleaved=interleaved)
    with assume_gpu(card):
        np.testing.assert_allclose(jax.jit(turn)(x, positions), expected, atol=1e-5)


def test_angles_stay_exact_in_bfloat16_at_distant_positions():
    out = rotate(jnp.array([[[[1, 0]]]], jnp.bfloat16), jnp.array([[102_399]]), base=10_000.0)
    assert out.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.float32(out[0, 0, 0]), [np.cos(102_399), np.sin(102_399)], atol=4e-3)


@pytest.mark.parametrize("width", [3, 10])
def test_a_width_that_does_not_fit_is_refused(width):
    with pytest.raises(ValueError, match="rotary width"):
        rotate(jnp.ones((1, 2, 1, 8)), jnp.arange(2)[None], base=10.0, width=width)
