import jax
import jax.numpy as jnp
import pytest

from jaxdna_kernels import backends
from jaxdna_kernels.backends import BackendError, Gpu, GpuBackend, Kernel, assume_gpu
from jaxdna_kernels.checking import Example, compare


def doubling(factor, obstacle=None):
    """A kernel whose GPU backend multiplies by `factor`, where the reference doubles."""

    def call(x, backend):
        return x * (factor if kernel.choose(backend) == "triton" else 2)

    backend = GpuBackend(proven_on=("H100",), obstacle=lambda: obstacle)
    kernel = Kernel(
        "doubling", lambda dtype: Example(call, (jnp.arange(8, dtype=dtype),)), {"triton": backend}
    )
    return kernel


def on_card(monkeypatch, card):
    monkeypatch.setattr(backends, "gpu", lambda: card)


def test_auto_is_xla_on_a_cpu(monkeypatch):
    on_card(monkeypatch, None)
    assert doubling(2).choose("auto") == "xla"


def test_auto_is_the_kernel_on_a_gpu_unless_it_cannot_run():
    with assume_gpu(Gpu("NVIDIA A100", 80)):
        assert doubling(2).choose("auto") == "triton"
        assert doubling(2, obstacle="no jax-triton").choose("auto") == "xla"


def test_a_named_backend_runs_or_raises():
    with pytest.raises(BackendError, match="no jax-triton"):
        doubling(2, obstacle="no jax-triton").choose("triton")
    with pytest.raises(BackendError, match="choose one of auto, reference, xla, triton"):
        doubling(2).choose("cuda")


def test_a_new_kind_of_card_checks_the_kernel_even_under_jit(monkeypatch):
    on_card(monkeypatch, Gpu("NVIDIA L40S", 89))
    assert doubling(2).choose("auto") == "triton"
    wrong = doubling(3).example(jnp.float32)
    for _ in range(2):
        with pytest.raises(BackendError, match="disagrees with its reference on NVIDIA L40S"):
            jax.jit(lambda x: wrong.call(x, "auto"))(*wrong.arrays)


def test_a_proven_card_skips_the_check(monkeypatch):
    on_card(monkeypatch, Gpu("NVIDIA H100 80GB HBM3", 90))
    assert doubling(3).choose("auto") == "triton"


@pytest.mark.parametrize("factor", [2.001, float("nan")])
def test_a_wrong_value_fails_the_comparison(factor):
    assert not compare(doubling(factor).example(jnp.float32), "triton").passed


def test_a_wrong_gradient_fails_the_comparison():
    def call(x, backend):
        return x + (x if backend == "reference" else jax.lax.stop_gradient(x))

    check = compare(Example(call, (jnp.ones(4),)), "xla")
    assert (check.passed, check.what) == (False, "gradient 0")
