import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdna_kernels import ssd
from jaxdna_kernels.checking import Example, compare
from jaxdna_kernels.ssd import tiles, xla_scan
from tests.kernels.triton_compile import assert_launches_fit

FAST = ["xla", "triton"]
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def scan_inputs(batch, length, heads=2, head_width=16, state=16, seed=0, step_size=0.05):
    random = np.random.default_rng(seed)
    arrays = (
        random.standard_normal((2, batch, length, heads, head_width)),
        random.uniform(0.02, 1, (2, batch, length, heads)) * step_size,
        -random.uniform(0.1, 16, (2, heads)),
        *random.standard_normal((2, 2, batch, length, state)),
        random.standard_normal((2, heads)),
    )
    return tuple(jnp.asarray(array, jnp.float32) for array in arrays)


@functools.partial(jax.jit, static_argnums=0)
def scan(backend, segment_ids, *arrays):
    return ssd.bidirectional_ssd(*arrays, segment_ids=segment_ids, backend=backend)


def assert_agrees(example, backend):
    check = compare(example, backend)
    assert check.passed, check


def test_reference_is_the_recurrence():
    arrays = scan_inputs(1, 9)
    x, step, rate, b, c, skip = (np.asarray(array, np.float64) for array in arrays)
    expected = np.zeros_like(x)
    for d, order in enumerate([range(9), range(8, -1, -1)]):
        for h in range(2):
            state = np.zeros((16, 16))
            for t in order:
                dt = step[d, 0, t, h]
                state = np.exp(dt * rate[d, h]) * state + dt * np.outer(x[d, 0, t, h], b[d, 0, t])
                expected[d, 0, t, h] = state @ c[d, 0, t] + skip[d, h] * x[d, 0, t, h]
    np.testing.assert_allclose(scan("reference", None, *arrays), expected, atol=1e-5)


@pytest.mark.parametrize("backend", FAST)
@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [
        ("float32", {"length": 67, "head_width": 16, "state": 16}),
        slow("float16", {"length": 141, "head_width": 16, "state": 16}),
        slow("float32", {"length": 2, "heads": 3, "head_width": 6, "state": 5}),
    ],
)
def test_layer_values_and_gradients(backend, dtype, sizes):
    assert_agrees(ssd.example(jnp.dtype(dtype), **sizes), backend)


@pytest.mark.parametrize(("chunks", "span"), [(9, 3), slow(65, 1)])
def test_xla_carries_states_across_spans(monkeypatch, chunks, span):
    monkeypatch.setattr(xla_scan, "CPU_SPAN_ELEMENTS", span * 2 * 32 * 32)
    assert_agrees(Example(ssd.bidirectional_ssd, scan_inputs(2, 32 * chunks - 5, step_size=0.005)), "xla")


@pytest.mark.parametrize("programs", [1, slow(8)], ids=["one span", "spans of several chunks"])
def test_triton_carries_states_across_chunks(monkeypatch, programs):
    monkeypatch.setitem(tiles.FLOAT32, "scan", {"chunk": 32, "programs": programs})
    assert_agrees(Example(ssd.bidirectional_ssd, scan_inputs(1, 150, step_size=0.005)), "triton")


@pytest.mark.parametrize("backend", FAST)
def test_fast_decay_leaves_gradients_finite(backend):
    arrays = scan_inputs(1, 40, step_size=50.0)
    gradients = jax.jit(jax.grad(lambda xs: scan(backend, None, *xs).sum()))(arrays)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize("backend", FAST)
@settings(max_examples=6)
@given(runs=st.lists(st.tuples(st.integers(-1, 2), st.integers(1, 40)), min_size=1, max_size=6))
def test_any_segments_and_padding(backend, runs):
    ids = np.concatenate([np.full(length, value) for value, length in [*runs, (-1, 70)]])[None, :70]
    x, step, rate, b, c, skip = scan_inputs(1, 70)
    clean = scan("reference", ids, x, step, rate, b, c, skip)
    x, step, b, c = (array.at[:, ids < 0].set(np.nan) for array in (x, step, b, c))
    np.testing.assert_allclose(scan(backend, ids, x, step, rate, b, c, skip), clean, atol=1e-4)
    assert not np.asarray(clean)[:, ids < 0].any()


def test_packed_sequences_give_their_own_results():
    example = ssd.example(jnp.dtype("float32"), length=40, head_width=16, state=16)
    inputs, weights = example.arrays[:4], ssd.MambaWeights(*example.arrays[4:])
    packed = jax.jit(functools.partial(example.call, backend="reference"))(*example.arrays)
    alone = jax.jit(functools.partial(ssd.bidirectional_mamba, backend="reference"))
    for row, part in [(0, slice(8, 40)), (1, slice(0, 36))]:
        expected = alone(*(x[row, None, part] for x in inputs), weights)
        np.testing.assert_allclose(packed[row, part], expected[0], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("backend", FAST)
def test_vmap_of_gradients(backend):
    x, *rest = scan_inputs(1, 20)

    def gradients(backend):
        gradient = jax.grad(lambda x: (scan(backend, None, x, *rest) ** 2).sum())
        return jax.jit(jax.vmap(gradient))(jnp.stack([x, -2 * x]))

    np.testing.assert_allclose(gradients(backend), gradients("reference"), atol=1e-3)


def test_xla_keeps_no_decay_matrices_for_the_backward_pass():
    arrays = scan_inputs(1, 4096, head_width=8, state=4)
    _, pull_back = jax.eval_shape(lambda *xs: jax.vjp(functools.partial(scan, "xla", None), *xs), *arrays)
    decay_matrices = 2 * 4096 * 32  # One direction's: heads x length x chunk.
    assert max(saved.size for saved in jax.tree.leaves(pull_back)) < decay_matrices


def preset_launches():
    # LDARNet-110M's inner layers, then the 2M model's outer ones, then the tiny one's.
    for dtype, heads, head_width, state in [
        ("bfloat16", 24, 64, 128),
        ("bfloat16", 2, 64, 128),
        ("bfloat16", 2, 32, 16),
        ("float32", 24, 64, 128),
    ]:
        example = ssd.example(jnp.dtype(dtype), heads=heads, head_width=head_width, state=state)
        call = functools.partial(example.call, backend="triton")
        jax.eval_shape(jax.grad(lambda xs, f=call: f(*xs).astype("float32").sum()), example.arrays)


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile_within_shared_memory(capability):
    reports = assert_launches_fit(preset_launches, capability)
    assert len({report["kernel"] for report in reports}) == 8
    assert max(report["spilled_bytes"] for report in reports) <= 512
    assert capability == 90 or max(report["shared"] for report in reports) <= 99 * 1024
    products = [report for report in reports if report["type"] == "bf16" and "CHUNK" in report["constants"]]
    assert all(report["tensor_cores"] for report in products)
