import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdna.layers.execution import Execution
from jaxdna.layers.products import project, project_each
from jaxdna_kernels.backends import Gpu, assume_gpu

H100 = Gpu("NVIDIA H100 80GB HBM3", 90)


def relative_error(ours, exact):
    return np.linalg.norm(np.asarray(ours, float) - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("dtype", "precise", "value_limit", "gradient_limit"),
    [("float32", False, 1e-6, 1e-5), ("bfloat16", True, 1e-6, 6e-3), ("bfloat16", False, 6e-3, 6e-3)],
)
def test_a_gpus_gradients_are_summed_over_parts_of_the_rows(dtype, precise, value_limit, gradient_limit):
    random = np.random.default_rng(0)
    x, kernel, slope = (
        random.standard_normal(shape, np.float32) for shape in [(3, 1025, 8), (8, 5), (3, 1025, 5)]
    )

    def loss(x, kernel):
        y = project(x, kernel, Execution(dtype=dtype), precise)
        return jnp.sum(y.astype(jnp.float32) * slope), y

    with assume_gpu(H100):
        traced = jax.jit(jax.grad(loss, (0, 1), has_aux=True)).trace(x, kernel)
        (d_x, d_kernel), y = traced.lower().compile()(x, kernel)
    assert "[3,8,5]" in str(traced.jaxpr)
    assert y.dtype == ("float32" if precise else dtype)
    assert relative_error(y, x.astype(float) @ kernel) < value_limit
    assert relative_error(d_x, slope.astype(float) @ kernel.T) < gradient_limit
    assert relative_error(d_kernel, np.einsum("bli,blo->io", x.astype(float), slope)) < gradient_limit


def test_several_projections_of_one_input():
    x, *kernels = np.random.default_rng(0).standard_normal((4, 6, 6), np.float32)
    products = project_each(x[None], kernels, Execution(dtype="float32"))
    np.testing.assert_allclose(products, [x[None] @ kernel for kernel in kernels], atol=1e-5)
