"""One suite for every backend of the norm."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdna_kernels.backends import gpu
from jaxdna_kernels.checking import Example, compare
from jaxdna_kernels.norm import KERNEL, add_and_normalise, triton_norm
from tests.kernels.triton_compile import assert_launches_fit

# Triton's interpreter cannot compute in bfloat16.
HALF = jnp.dtype("bfloat16" if gpu() else "float16")


@pytest.mark.parametrize("centre", [False, True])
def test_the_reference_is_the_textbooks(centre):
    stream, added = np.random.default_rng(0).normal(2, 1, (2, 5, 12)).astype(np.float32)
    scale, bias = np.linspace(1, 2, 24, dtype=np.float32).reshape(2, 12)
    total = stream + added
    centred = total - centre * total.mean(1, keepdims=True)
    expected = centred / np.sqrt((centred**2).mean(1, keepdims=True) + 0.1) * scale + centre * bias
    results = add_and_normalise(
        stream, added, scale, bias if centre else None, epsilon=0.1, dtype="float32", backend="reference"
    )
    np.testing.assert_allclose(results, [total, expected], atol=1e-5)


@pytest.mark.parametrize("dtype", [jnp.dtype("float32"), HALF], ids=str)
@pytest.mark.parametrize("backend", ["xla", "triton"])
def test_values_and_gradients(backend, dtype, monkeypatch):
    # Each program then walks several blocks of rows.
    monkeypatch.setattr(triton_norm, "BACKWARD_PROGRAMS", 3)
    check = compare(KERNEL.example(dtype), backend)
    assert check.passed, check


@pytest.mark.parametrize("centre", [False, True])
def test_xla_in_forward_mode(centre):
    """A model's last norm takes this path whatever the backend."""
    random = np.random.default_rng(0)
    shapes = (5, 12), (12,), (12,)
    operands, tangents = ([random.normal(1, 1, shape).astype(np.float32) for shape in shapes] for _ in "ot")

    def call(backend, x, scale, bias):
        options = {"epsilon": 0.1, "dtype": "float32", "backend": backend}
        return add_and_normalise(x, None, scale, bias if centre else None, **options)[1]

    ours, expected = (jax.jvp(functools.partial(call, b), operands, tangents) for b in ("xla", "reference"))
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_a_float32_stream_with_a_narrow_branch():
    def call(stream, added, scale, backend):
        summed, out = add_and_normalise(
            stream, added, scale, epsilon=1e-5, dtype=added.dtype, backend=backend
        )
        assert (summed.dtype, out.dtype) == (stream.dtype, added.dtype)
        return summed + 3 * out.astype(summed.dtype)

    stream, added = np.random.default_rng(0).standard_normal((2, 9, 2100), np.float32)
    check = compare(Example(call, (stream, jnp.asarray(added, HALF), 1 + stream[0] / 4)), "triton")
    assert check.passed, check


def preset_launches():
    def gradients(dtype, stream, *rest):
        call = functools.partial(add_and_normalise, epsilon=1e-5, dtype=dtype, backend="triton")
        results, pull_back = jax.vjp(call, stream, *rest)
        return pull_back(results)

    for width, stream, centre in [(64, "float32", False), (768, "float32", False), (2048, "bfloat16", True)]:
        vector = jax.ShapeDtypeStruct((width,), jnp.float32)
        rows = (jax.ShapeDtypeStruct((8192, width), dtype) for dtype in (stream, "bfloat16"))
        jax.eval_shape(functools.partial(gradients, "bfloat16"), *rows, vector, vector if centre else None)


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_the_presets_kernels_compile_without_spills(capability):
    assert not any(report["spilled_bytes"] for report in assert_launches_fit(preset_launches, capability))
