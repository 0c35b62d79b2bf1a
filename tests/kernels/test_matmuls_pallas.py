"""Hopper's grouped matmuls, as the experts and the feed-forward layer use them.

They run on the card, or in Pallas's interpreter as `test_attention_pallas.py` explains. The
interpreter has no clusters, so only the card checks the copies that two blocks share.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdna_kernels import feed_forward, moe
from jaxdna_kernels.backends import BackendError, Gpu, assume_gpu, gpu
from jaxdna_kernels.checking import Example, compare
from jaxdna_kernels.moe import pallas_limits
from tests.kernels.test_attention import A100, H100, HALF
from tests.kernels.test_attention_pallas import as_if_on, compiled, lowers  # noqa: F401

OBSTACLE = pallas_limits.obstacle()
H200 = Gpu("NVIDIA H200", 90)

runs_here = pytest.mark.skipif(OBSTACLE is not None, reason=str(OBSTACLE))
on_gpu = pytest.mark.skipif(gpu() is None or OBSTACLE is not None, reason=OBSTACLE or "it needs a GPU")


def experts_example(chosen, experts, width=256, hidden=256):
    def call(x, weights, gate_up, down, backend):
        return moe.mix_experts(x, jnp.asarray(chosen, jnp.int32), weights, gate_up, down, backend=backend)

    random = np.random.default_rng(0)
    shapes = {
        (len(chosen), width): 1,
        (experts, width, 2 * hidden): width**-0.5,
        (experts, hidden, width): hidden**-0.5,
    }
    x, *matrices = (
        jnp.asarray(std * random.standard_normal(shape, "f"), HALF) for shape, std in shapes.items()
    )
    return Example(call, (x, random.random(chosen.shape, np.float32), *matrices))


def gradients(example, *arrays):
    y, pull_back = jax.vjp(functools.partial(example.call, backend="pallas"), *arrays)
    return y, *pull_back(y)


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize(
    ("card", "version", "dtype", "rows", "width", "expected"),
    [
        (H100, (0, 11, 2), "bfloat16", 16384, 1024, ("pallas", "pallas")),
        (H100, (0, 10, 2), "bfloat16", 16384, 1024, ("triton", "xla")),
        (H100, (0, 11, 2), "float32", 16384, 1024, ("triton", "xla")),
        (H100, (0, 11, 2), "bfloat16", 128, 1024, ("triton", "xla")),
        (H100, (0, 11, 2), "bfloat16", 16384, 384, ("triton", "xla")),
        (H200, (0, 11, 2), "bfloat16", 16384, 1024, ("triton", "xla")),
        (A100, (0, 11, 2), "bfloat16", 16384, 1024, ("triton", "xla")),
    ],
)
def test_auto_takes_pallas_only_where_it_was_measured(
    monkeypatch, card, version, dtype, rows, width, expected
):
    monkeypatch.setattr(jax, "__version_info__", version)
    with assume_gpu(card):
        arguments = "auto", jnp.dtype(dtype), rows, width, 2048
        assert (moe.choose_backend(*arguments), feed_forward.choose_backend(*arguments)) == expected


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize(
    ("card", "dtype", "width", "cause"),
    [(A100, "bfloat16", 256, "A100"), (H100, "float32", 256, "float32"), (H100, "bfloat16", 384, "384")],
)
def test_what_does_not_fit_is_refused(monkeypatch, card, dtype, width, cause):
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))
    with assume_gpu(card), pytest.raises(BackendError, match=cause):
        moe.choose_backend("pallas", jnp.dtype(dtype), 8192, width, 256)


@runs_here
@pytest.mark.slow
def test_experts_with_a_full_an_empty_and_a_small_group():
    chosen = np.random.default_rng(0).permutation(np.repeat([0, 2, -1], [130, 20, 10])).reshape(-1, 2)
    check = compare(experts_example(chosen, 3), "pallas")
    assert check.passed, check


@runs_here
@pytest.mark.slow
def test_geglu_in_bands_of_columns(monkeypatch):
    monkeypatch.setattr("jaxdna_kernels.moe.pallas_matmuls.BAND_BYTES", 0)
    check = compare(feed_forward.example(jnp.dtype(HALF), "gelu", rows=130), "pallas")
    assert check.passed, check


@lowers
@pytest.mark.slow
@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize(
    ("kernel", "launches"), [(moe.KERNEL, 6), (feed_forward.KERNEL, 2)], ids=["moe", "dense"]
)
def test_every_launch_lowers(kernel, launches):
    example = kernel.example(jnp.dtype("bfloat16"))
    with as_if_on(H100):
        traced = jax.jit(functools.partial(gradients, example)).trace(*example.arrays)
        assert traced.lower(lowering_platforms=("cuda",)).as_text().count("@mosaic_gpu") == launches


@on_gpu
def test_experts_are_right_and_repeat_bit_for_bit_on_a_full_card():
    chosen = np.random.default_rng(0).choice([-1, 0, 0, 0, 1, 3, 4], (9001, 2))
    example = experts_example(chosen, 6, 768, 1280)
    check = compare(example, "pallas")
    assert check.passed, check
    run = jax.jit(functools.partial(gradients, example))
    first = run(*example.arrays)
    for _ in range(5):
        assert all(map(jnp.array_equal, first, run(*example.arrays)))

    x, weights, *matrices = example.arrays
    mix = functools.partial(moe.mix_experts, backend="pallas")
    choices = jnp.stack([chosen, jnp.full(chosen.shape, -1)])
    both = jax.jit(jax.vmap(lambda chosen: mix(x, chosen, weights, *matrices)))(choices)
    assert jnp.array_equal(both[0], first[0]) and not both[1].any()
