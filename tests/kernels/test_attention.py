"""One suite for every backend of attention."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdna_kernels.attention import KERNEL, attention, choose_backend, visible_pairs, xla_tiles
from jaxdna_kernels.backends import BackendError, Gpu, assume_gpu, gpu
from jaxdna_kernels.checking import Example, compare
from tests.kernels.triton_compile import assert_launches_fit

MULTI_WINDOW = tuple(radius for radius in (64, 256, 1024, 4096) for _ in range(4))
A100, H100 = Gpu("NVIDIA A100-SXM4-80GB", 80), Gpu("NVIDIA H100 80GB HBM3", 90)
HALF = jnp.dtype("bfloat16" if gpu() else "float16")


@pytest.fixture(scope="module", params=["xla", *KERNEL.gpu_backends])
def backend(request):
    if request.param != "xla" and (obstacle := KERNEL.gpu_backends[request.param].obstacle()):
        pytest.skip(obstacle)
    return request.param


@pytest.fixture(scope="module")
def dtype(backend):
    """The most exact type that the backend takes."""
    return HALF if backend == "pallas" else jnp.dtype("float32")


def draw(batch, length, heads, key, value, dtype="float32"):
    random = np.random.default_rng(length)
    return tuple(
        jnp.asarray(random.standard_normal((batch, length, heads, size)), dtype) for size in (key, key, value)
    )


def runs(*pieces):
    return np.concatenate([np.full(count, label, np.int32) for label, count in pieces])


def by_definition(q, k, v, segment_ids, radii):
    q, k, v = (np.asarray(x, np.float64) for x in (q, k, v))
    out = np.zeros_like(v)
    for row, ids in enumerate(np.asarray(segment_ids)):
        run = np.cumsum(np.diff(ids, prepend=ids[0]) != 0)
        for i, (head, radius) in itertools.product(np.flatnonzero(ids >= 0), enumerate(radii)):
            seen = (run == run[i]) & (abs(np.arange(len(ids)) - i) <= (np.inf if radius is None else radius))
            weights = np.exp(k[row, seen, head] @ q[row, i, head] / np.sqrt(q.shape[3]))
            out[row, i, head] = weights @ v[row, seen, head] / weights.sum()
    return out


def assert_agrees(backend, arrays, **options):
    check = compare(Example(functools.partial(attention, **options), arrays), backend)
    assert check.passed, check


def test_reference_follows_the_definition():
    ids = np.stack([runs((-1, 2), (3, 9), (0, 4), (3, 5), (-2, 3)), runs((0, 23))])
    arrays, radii = draw(2, 23, 3, 8, 5), (0, 3, None)
    out = jax.jit(functools.partial(attention, radius=radii, backend="reference"))(*arrays, segment_ids=ids)
    np.testing.assert_allclose(out, by_definition(*arrays, ids, radii), atol=1e-5)


def test_windows_padding_and_packing(backend, dtype):
    # Long enough for interior tiles, with a row of padding alone and an id that comes back.
    ids = np.stack([runs((-1, 7), (0, 430), (1, 1), (0, 60), (-1, 23)), runs((-1, 521))])
    assert_agrees(backend, draw(2, 521, 3, 48, 24, dtype), segment_ids=ids, radius=(5, None, 200))


def test_half_precision(backend):
    check = compare(KERNEL.example(jnp.dtype("bfloat16") if backend == "xla" else HALF), backend)
    assert check.passed, check


@pytest.mark.parametrize(
    ("length", "key", "value", "radius"),
    [
        (1, 4, 4, None),
        (130, 256, 256, None),
        pytest.param(256, 32, 32, 0, marks=pytest.mark.slow),
        pytest.param(77, 192, 128, 16, marks=pytest.mark.slow),
        pytest.param(530, 128, 128, 255, marks=pytest.mark.slow),
    ],
)
def test_sizes(backend, dtype, length, key, value, radius):
    assert_agrees(backend, draw(1, length, 1, key, value, dtype), radius=radius, scale=0.05)


def test_xla_with_many_tiles_of_rows_and_keys(monkeypatch):
    monkeypatch.setattr(
        xla_tiles, "LIMITS", dict.fromkeys(xla_tiles.LIMITS, xla_tiles.Limits(16, 16, 512, 1024))
    )
    ids = np.stack([runs((0, 101)), runs((-1, 40), (0, 61)), runs((0, 3), (-1, 98))])
    assert_agrees("xla", draw(3, 101, 5, 8, 4), segment_ids=ids, radius=(20, None, 90, None, None))


def test_xla_with_narrow_windows_over_several_turns(monkeypatch):
    limits = xla_tiles.Limits(64, 64, 2**13, 1024)
    monkeypatch.setattr(xla_tiles, "LIMITS", dict.fromkeys(xla_tiles.LIMITS, limits))
    radii, length = (0, 8, 9, 30), 523
    assert all(length > xla_tiles._choose_tiling(length, r, limits).stride > 32 for r in radii[1:])
    ids = np.stack([runs((0, length)), runs((-1, 3), (0, 250), (1, 2), (2, 260), (-1, 8))])
    assert_agrees("xla", draw(2, length, 4, 8, 4), segment_ids=ids, radius=radii)


@functools.cache
def windowed(backend):
    return jax.jit(functools.partial(attention, radius=(9, 150), backend=backend))


@settings(max_examples=12)
@given(pieces=st.lists(st.tuples(st.integers(-1, 2), st.integers(1, 300)), min_size=1, max_size=6))
def test_any_layout_of_segments(backend, dtype, pieces):
    ids, arrays = np.resize(runs(*pieces), (1, 321)), draw(1, 321, 2, 16, 16, dtype)
    out = np.asarray(windowed(backend)(*arrays, segment_ids=ids), np.float64)
    tolerance = 1e-5 if dtype == jnp.float32 else 3e-2
    np.testing.assert_allclose(out, by_definition(*arrays, ids, (9, 150)), atol=tolerance)
    assert not out[ids < 0].any()


def test_huge_scores_outside_the_segment_change_nothing(backend, dtype):
    ids, arrays = runs((0, 200), (1, 100), (-1, 21))[None], draw(1, 321, 2, 16, 16, dtype)
    loud = [x.at[:, 200:].multiply(300) for x in arrays]
    quiet_out, loud_out = (np.asarray(windowed(backend)(*x, segment_ids=ids)) for x in (arrays, loud))
    np.testing.assert_array_equal(loud_out[:, :200], quiet_out[:, :200])
    assert np.isfinite(loud_out).all()


def test_vmap(backend, dtype):
    ids = np.stack([runs((0, 30), (-1, 7)), runs((0, 10), (1, 27))])[:, None]

    def call(q, k, v, *, backend):
        def one(q, ids):
            return attention(q[None], k[:1], v[:1], segment_ids=ids, radius=6, backend=backend)

        return jax.vmap(one)(q, ids)

    check = compare(Example(call, draw(2, 37, 2, 16, 16, dtype)), backend)
    assert check.passed, check


def test_xla_memory_is_linear_in_length_with_no_window():
    def temporary_bytes(length):
        x = jax.ShapeDtypeStruct((1, length, 1, 64), jnp.float32)
        gradients = jax.grad(lambda *qkv: attention(*qkv, backend="xla").sum(), (0, 1, 2))
        return jax.jit(gradients).lower(x, x, x).compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(163_840) < 11 * temporary_bytes(16_384)


def test_visible_pairs():
    distance = abs(np.arange(50)[:, None] - np.arange(50))
    assert visible_pairs(50, 4, (0, 7, 49, None)) == sum((distance <= r).sum() for r in (0, 7, 49, 50))


@pytest.mark.parametrize("options", [{"radius": -1}, {"radius": (1, 2, 3)}, {"scale": 0.0}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        attention(*draw(1, 4, 2, 8, 8), **options)


def test_triton_refuses_a_head_too_large_for_its_tiles():
    with pytest.raises(BackendError, match="256"):
        attention(*draw(1, 4, 1, 512, 8), backend="triton")


@pytest.mark.parametrize(
    ("card", "precision", "head_size", "expected"),
    [
        (H100, "bfloat16", 128, "pallas" if jax.__version_info__ >= (0, 11, 2) else "triton"),
        (H100, "bfloat16", 32, "triton"),
        (A100, "bfloat16", 128, "triton"),
        (H100, "bfloat16", 512, "xla"),
        (H100, "float32", 32, "triton"),
        (H100, "float32", 256, "xla"),
    ],
)
def test_auto_takes_the_fastest_that_has_run_on_the_card(card, precision, head_size, expected):
    with assume_gpu(card):
        assert choose_backend("auto", jnp.dtype(precision), head_size) == expected


def trace_launches(dtype, shapes):
    for *shape, radius in shapes:
        x = jax.ShapeDtypeStruct(shape, dtype)
        function = functools.partial(attention, radius=radius, backend="triton")
        jax.eval_shape(lambda x, function=function: jax.vjp(function, x, x, x)[1](x), x)


def preset_launches():
    ldarnet, hybridmoe = (32, 4096, 16, 32, 1023), (2, 8192, 8, 256, None)
    trinity = (2, 102_400, 16, 128, MULTI_WINDOW), (16, 8192, 4, 64, MULTI_WINDOW[::4])
    trace_launches(jnp.bfloat16, [ldarnet, hybridmoe, *trinity])


def float32_launches():
    trace_launches(jnp.float32, [(1, 8192, 8, 256, None)])


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_fit_the_card_at_the_presets_shapes(capability):
    for report in assert_launches_fit(preset_launches, capability):
        assert report["tensor_cores"], report
        assert report["spilled_bytes"] <= 128, report


@pytest.mark.slow
def test_float32_kernels_fit_and_keep_off_the_tensor_cores():
    assert not any(report["tensor_cores"] for report in assert_launches_fit(float32_launches, 80))
