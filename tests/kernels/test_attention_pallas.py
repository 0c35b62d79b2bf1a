"""What is particular to the Pallas backend; `test_attention.py` covers it along with the others.

Without a GPU, on jax 0.12.2 or newer, both files run the Hopper kernels in Pallas's interpreter:

    JAXDNA_PALLAS_INTERPRET=1 NPROC=8 pytest tests/kernels/test_attention*.py -k pallas -m ""

Each warpgroup blocks one of XLA's threads there, so NPROC must not be smaller.
"""

import contextlib
import dataclasses
import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdna_kernels import pallas_support
from jaxdna_kernels.attention import attention, pallas_limits
from jaxdna_kernels.attention.pallas_limits import HEAD_SIZES
from jaxdna_kernels.attention.pallas_plan import ROWS, TILINGS, Sight, Tiles, Tiling
from jaxdna_kernels.backends import BackendError, Gpu, assume_gpu, gpu
from tests.kernels.test_attention import A100, H100, HALF, MULTI_WINDOW, assert_agrees, draw, runs

OBSTACLE = pallas_support.obstacle()

lowers = pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="it needs jax 0.11.2 or newer")
runs_here = pytest.mark.skipif(OBSTACLE is not None, reason=str(OBSTACLE))
on_gpu = pytest.mark.skipif(gpu() is None or OBSTACLE is not None, reason=OBSTACLE or "it needs a GPU")


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.delenv("JAXDNA_PALLAS_INTERPRET", raising=False)


@contextlib.contextmanager
def as_if_on(card):
    """Mosaic picks its copy instructions by the local card, with no public way to name another."""
    architecture = divmod(card.compute_capability, 10)
    with assume_gpu(card), mock.patch("jax.experimental.mosaic.gpu.utils._infer_arch", lambda: architecture):
        yield


def gradients(q, k, v, **options):
    return jax.vjp(functools.partial(attention, **options), q, k, v)[1](v)


@pytest.mark.parametrize(
    ("version", "card", "cause"),
    [((0, 10, 2), H100, "jax 0.11.2"), ((0, 11, 2), Gpu("NVIDIA L4", 89), "NVIDIA L4")],
)
def test_the_obstacle_is_named(compiled, monkeypatch, version, card, cause):
    monkeypatch.setattr(jax, "__version_info__", version)
    with assume_gpu(card):
        assert not pallas_limits.is_fastest(jnp.dtype("bfloat16"), 128)
        with pytest.raises(BackendError, match=cause):
            attention(*draw(1, 4, 1, 8, 8, "bfloat16"), backend="pallas")


@lowers
@pytest.mark.parametrize(("dtype", "size", "cause"), [("float32", 64, "float32"), ("float16", 320, "320")])
def test_unfit_arrays_are_refused(dtype, size, cause):
    with assume_gpu(H100), pytest.raises(BackendError, match=cause):
        attention(*draw(1, 4, 1, 8, size, dtype), backend="pallas")


@jax.jit
def all_tasks(sight):
    tiles = Tiles(3, 128)
    return jax.vmap(functools.partial(sight.task, tiles))(jnp.arange(sight.tasks(tiles)))


@settings(max_examples=25)
@given(
    cuts=st.sets(st.integers(1, 1023), max_size=4),
    radii=st.tuples(st.integers(0, 1024), st.integers(0, 1024)),
)
def test_tasks_visit_exactly_the_blocks_that_they_see(cuts, radii):
    edges, position = np.array(sorted({0, *cuts, 1024}), np.int32), np.arange(1024)
    segment = np.digitize(position, edges) - 1
    tasks = jax.device_get(all_tasks(Sight.of(edges[None, segment], edges[None, segment + 1], radii)))
    assert sorted(zip(tasks.head, tasks.row, strict=True)) == [
        (head, row) for head in (0, 1) for row in range(0, 1024, 3 * ROWS)
    ]
    for head, row, first, blocks in zip(tasks.head, tasks.row, tasks.first, tasks.blocks, strict=True):
        rows = position[row : row + 3 * ROWS, None]
        seen = (segment[rows] == segment) & (abs(rows - position) <= radii[head])
        assert list(np.unique(position[seen.any(0)] // 128)) == list(range(first, first + blocks))


@lowers
@pytest.mark.slow
@pytest.mark.parametrize("size", HEAD_SIZES)
@pytest.mark.parametrize("card", [A100, H100], ids=["A100", "H100"])
def test_every_tiling_lowers(compiled, card, size):
    x = jax.ShapeDtypeStruct((2, 102_400, 16, size), jnp.bfloat16)
    with as_if_on(card):
        traced = jax.jit(functools.partial(gradients, radius=MULTI_WINDOW, backend="pallas")).trace(x, x, x)
        assert traced.lower(lowering_platforms=("cuda",)).as_text().count("@mosaic_gpu") >= 3


@runs_here
@pytest.mark.slow
@pytest.mark.parametrize("size", [32, 128, 256])
def test_warpgroups_do_not_race(monkeypatch, size):
    if not pallas_support.interpreting():
        pytest.skip("only the interpreter sees races")
    from jax.experimental.pallas import mosaic_gpu as plgpu

    watchful = functools.partial(plgpu.InterpretGPUParams, detect_races=True)
    monkeypatch.setattr(plgpu, "InterpretGPUParams", watchful)
    # One program takes every task: the detector mistakes registers of different programs for the same.
    monkeypatch.setattr("jaxdna_kernels.attention.pallas_pipeline.FEWEST_PROGRAMS", 1)
    tiling = Tiling(*(dataclasses.replace(tiles, tasks=8) for tiles in TILINGS[90][size]))
    monkeypatch.setitem(TILINGS[90], size, tiling)
    assert_agrees("pallas", draw(1, 384, 1, size, size, HALF), radius=150)


@on_gpu
@pytest.mark.parametrize("size", HEAD_SIZES)
@pytest.mark.parametrize("card", [A100, H100], ids=["A100", "H100"])
def test_every_tiling_on_the_card(card, size):
    if card.compute_capability > gpu().compute_capability:
        pytest.skip(f"{gpu().kind} cannot run Hopper's instructions")
    ids = np.stack([runs((-1, 7), (0, 900), (1, 1), (0, 60), (-1, 132)), runs((0, 1100))])
    with as_if_on(card):
        assert_agrees("pallas", draw(2, 1100, 3, size, size, HALF), segment_ids=ids, radius=(5, None, 300))


@on_gpu
@pytest.mark.parametrize("size", [32, 128, 256])
def test_gradients_are_right_and_repeat_bit_for_bit_on_a_full_card(size):
    arrays = draw(7, 4000, 16, size, size, HALF)
    ids = np.where(np.arange(4000) < np.arange(4000, 0, -600)[:, None], 0, -1).astype(np.int32)
    ours, xla = (
        jax.jit(functools.partial(gradients, segment_ids=ids, radius=MULTI_WINDOW, backend=backend))
        for backend in ("pallas", "xla")
    )
    first = ours(*arrays)
    for x, y in zip(first, xla(*(x.astype(jnp.float32) for x in arrays)), strict=True):
        assert jnp.linalg.norm(x.astype(jnp.float32) - y) < 1e-2 * jnp.linalg.norm(y)
    for _ in range(5):
        assert all(map(jnp.array_equal, first, ours(*arrays)))


@lowers
def test_gradients_trace_under_a_checked_shard_map(compiled):
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("data",))
    x = jax.ShapeDtypeStruct((2, 200, 1, 64), jnp.bfloat16)
    function = functools.partial(gradients, backend="pallas")
    sharded = jax.shard_map(function, mesh=mesh, in_specs=jax.P("data"), out_specs=jax.P("data"))
    with assume_gpu(H100):
        assert [y.shape for y in jax.eval_shape(sharded, x, x, x)] == [x.shape] * 3
