"""One suite for every backend of the expert kernel."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdna import presets
from jaxdna_kernels.backends import gpu
from jaxdna_kernels.checking import Example, compare
from jaxdna_kernels.moe import KERNEL, mix_experts, triton_experts
from jaxdna_kernels.moe.dispatch import dispatch
from tests.kernels.triton_compile import assert_launches_fit

FAST_BACKENDS = ["xla", "triton"]
TOKENS, WIDTH, HIDDEN, EXPERTS = 150, 40, 24, 5


def operands(tokens=TOKENS, width=WIDTH, hidden=HIDDEN, experts=EXPERTS, choices=2):
    random = np.random.default_rng(0)
    arrays = (
        random.standard_normal((tokens, width)),
        random.random((tokens, choices)),
        random.standard_normal((experts, width, 2 * hidden)) / width**0.5,
        random.standard_normal((experts, hidden, width)) / hidden**0.5,
    )
    return tuple(array.astype(np.float32) for array in arrays)


@functools.partial(jax.jit, static_argnums=0)
def results(backend, chosen, *arrays):
    y, pull_back = jax.vjp(lambda x, *rest: mix_experts(x, chosen, *rest, backend=backend), *arrays)
    return y, *pull_back(jnp.cos(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))


def assert_like_reference(backend, chosen, arrays):
    for ours, theirs in zip(
        results(backend, chosen, *arrays), results("reference", chosen, *arrays), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def random_choices(tokens=TOKENS, low=0, high=EXPERTS, choices=2):
    return np.random.default_rng(1).integers(low, high, (tokens, choices), np.int32)


ROUTINGS = {
    "even": random_choices(),
    "all to the first": np.zeros((TOKENS, 2), np.int32),
    "all to the last": np.full((TOKENS, 2), EXPERTS - 1, np.int32),
    "every other expert empty": 2 * random_choices(high=2) + 1,
    "some go nowhere": random_choices(low=-2, high=EXPERTS + 2),
    "all go nowhere": np.full((TOKENS, 2), -1, np.int32),
    "whole tiles": np.repeat(np.int32([0, 1, 3, -1]), [128, 32, 129, 11]).reshape(TOKENS, 2),
}


def test_the_reference_is_a_loop_over_tokens():
    x, weights, gate_up, down = operands()
    chosen = ROUTINGS["some go nowhere"]
    expected = np.zeros(x.shape)
    for (token, choice), expert in np.ndenumerate(chosen):
        if 0 <= expert < EXPERTS:
            gate, up = np.split(x[token].astype(float) @ gate_up[expert], 2)
            expected[token] += weights[token, choice] * (gate / (1 + np.exp(-gate)) * up) @ down[expert]
    np.testing.assert_allclose(
        results("reference", chosen, x, weights, gate_up, down)[0], expected, atol=1e-5
    )


@pytest.mark.parametrize("routing", ROUTINGS)
@pytest.mark.parametrize("backend", FAST_BACKENDS)
def test_values_and_gradients(backend, routing):
    assert_like_reference(backend, ROUTINGS[routing], operands())


@pytest.mark.parametrize(
    ("backend", "tokens", "width", "hidden", "experts", "choices"),
    [
        ("xla", 700, 8, 8, 2, 1),
        ("xla", 1100, 8, 8, 2, 1),
        pytest.param("xla", 1, 3, 1, 1, 1, marks=pytest.mark.slow),
        pytest.param("triton", 1, 3, 1, 1, 1, marks=pytest.mark.slow),
        pytest.param("triton", 70, 131, 139, 3, 3, marks=pytest.mark.slow),
    ],
)
def test_other_sizes(backend, tokens, width, hidden, experts, choices):
    chosen = random_choices(tokens, 0, experts, choices)
    assert_like_reference(backend, chosen, operands(tokens, width, hidden, experts, choices))


@pytest.mark.parametrize("wave", [1, 6])
def test_wide_and_narrow_tiles_together_cover_the_rows(wave, monkeypatch):
    monkeypatch.setattr(triton_experts, "WAVE", wave)
    x, weights, *matrices = operands(width=100)
    chosen = ROUTINGS["whole tiles"]
    ours, theirs = (
        jax.jit(functools.partial(mix_experts, backend=backend))(x, chosen, weights, *matrices)
        for backend in ("triton", "reference")
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("backend", FAST_BACKENDS)
def test_sixteen_bits(backend):
    # Triton's interpreter cannot compute in bfloat16.
    dtype = "float16" if backend == "triton" and not gpu() else "bfloat16"
    check = compare(KERNEL.example(jnp.dtype(dtype)), backend)
    assert check.passed, check


@pytest.mark.parametrize("backend", ["reference", *FAST_BACKENDS])
def test_a_token_that_goes_nowhere_is_never_read(backend):
    x, weights, *matrices = operands()
    chosen = random_choices()
    chosen[::3] = -1
    clean = results(backend, chosen, x, weights, *matrices)
    x[::3] = weights[::3] = np.nan
    for poisoned, expected in zip(results(backend, chosen, x, weights, *matrices), clean, strict=True):
        np.testing.assert_array_equal(poisoned, expected)
    assert not any(np.any(result[::3]) for result in clean[:3])


@pytest.mark.parametrize("backend", FAST_BACKENDS)
def test_inference_under_vmap(backend):
    x, weights, *matrices = operands()
    chosen = ROUTINGS["some go nowhere"]
    rows = jax.jit(jax.vmap(lambda *row: mix_experts(*row, *matrices, backend=backend)))
    y = rows(*(array.reshape(2, 3, 25, -1) for array in (x, chosen, weights)))
    np.testing.assert_allclose(y.reshape(x.shape), results("reference", chosen, *operands())[0], atol=1e-4)


def test_no_tokens_and_wrong_shapes():
    x, weights, gate_up, down = operands()
    assert mix_experts(x[:0], random_choices(0), weights[:0], gate_up, down).shape == (0, WIDTH)
    with pytest.raises(AssertionError, match="shape"):
        mix_experts(x, random_choices(), weights, gate_up[:, :, :HIDDEN], down)


sort = jax.jit(functools.partial(dispatch, experts=3, align=4))


@given(st.lists(st.integers(-1, 3), min_size=18, max_size=18))
@settings(max_examples=50)
def test_each_choice_has_one_row_in_its_experts_group(flat):
    chosen, weights = np.int32(flat).reshape(9, 2), np.arange(1, 19, dtype=np.float32).reshape(9, 2)
    plan = jax.device_get(sort(chosen, weights))
    for expert, (start, count) in enumerate(zip(plan.starts, plan.counts, strict=True)):
        sent, group = chosen == expert, np.arange(start, start + count)
        assert start % 4 == 0
        np.testing.assert_array_equal(plan.row_of_choice[sent], group)
        np.testing.assert_array_equal(plan.token_of_row[group], np.nonzero(sent)[0])
        np.testing.assert_array_equal(plan.weight_of_row[group], weights[sent])
    assert np.sum(plan.token_of_row < 9) == np.count_nonzero(plan.weight_of_row) == plan.counts.sum()


def abstract_operands(tokens, width, hidden, experts, dtype):
    matrices = (experts, width, 2 * hidden), (experts, hidden, width)
    return (
        jax.ShapeDtypeStruct((tokens, 2), jnp.int32),
        jax.ShapeDtypeStruct((tokens, width), dtype),
        jax.ShapeDtypeStruct((tokens, 2), jnp.float32),
        *(jax.ShapeDtypeStruct(shape, dtype) for shape in matrices),
    )


def test_the_xla_paths_memory_does_not_grow_with_tokens_times_experts():
    tokens, hidden, experts = 8192, 256, 32
    compiled = results.lower("xla", *abstract_operands(tokens, 64, hidden, experts, jnp.float32)).compile()
    routed_projections = 4 * (2 * tokens) * (2 * hidden)
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * routed_projections


@pytest.mark.slow
@pytest.mark.skipif(not gpu(), reason="needs a GPU")
@pytest.mark.parametrize("backend", ["triton", "pallas"])
def test_the_cards_size_and_offsets_past_two_to_the_31(backend):
    if obstacle := KERNEL.gpu_backends[backend].obstacle():
        pytest.skip(obstacle)
    _, _, gate_up, down = (jnp.asarray(array, jnp.bfloat16) for array in operands(1, 1024, 2048, 12))
    tokens, tail = 270_000, 8192
    x = jax.random.normal(jax.random.key(0), (tokens, 1024), jnp.bfloat16)
    # The tokens before the tail fill the first expert's rows, and the tail's own follow them.
    chosen = jnp.zeros((tokens, 2), jnp.int32).at[-tail:].set(random_choices(tail, 1, 12))

    def call(x_tail, weights, gate_up, down, backend):
        if backend == "reference":
            return mix_experts(x_tail, chosen[-tail:], weights, gate_up, down, backend=backend)
        weights = jnp.pad(weights, ((tokens - tail, 0), (0, 0)))
        return mix_experts(x.at[-tail:].set(x_tail), chosen, weights, gate_up, down, backend=backend)[-tail:]

    check = compare(Example(call, (x[-tail:], jnp.full((tail, 2), 0.5), gate_up, down)), backend)
    assert check.passed, check


def preset_launches():
    for name, dtype in [("1.2b", "bfloat16"), ("1.2b", "float32"), ("50m", "bfloat16"), ("tiny", "bfloat16")]:
        config = presets.model_config(presets.read(f"hybridmoe-{name}")["model"], name)
        sizes = config.context, config.width, config.experts.hidden_width, config.experts.routed
        chosen, x, *rest = abstract_operands(*sizes, jnp.dtype(dtype))
        results.eval_shape("triton", chosen, x, *rest)
        jax.eval_shape(functools.partial(mix_experts, backend="triton"), x, chosen, *rest)


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_the_presets_kernels_compile_within_the_cards_limits(capability):
    for report in assert_launches_fit(preset_launches, capability):
        assert report["tensor_cores"] == (report["type"] == "bf16"), report
        assert report["spilled_bytes"] <= 64, report
