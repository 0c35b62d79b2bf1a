import collections
import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdna.data.masking import IGNORED
from jaxdna.tasks import batching
from jaxdna.tasks.batching import run_windows
from jaxdna.tasks.shapes import Shapes, bucket, window_lengths
from jaxdna.tasks.windows import Window, places, windows
from tests.api.samples import transparent


@given(length=st.integers(1, 2000), context=st.integers(1, 300))
def test_one_window_answers_for_each_base_with_context_on_both_sides(length, context):
    positions = np.arange(length, dtype=np.int32)
    answered = []
    for window in windows(positions, context):
        own = window.ids[window.labels != IGNORED]
        assert len(window.ids) == min(length, context) and window.bases == len(own) > 0
        assert window.ids[0] <= max(0, own[0] - context // 8)
        assert window.ids[-1] >= min(length - 1, own[-1] + context // 8)
        answered.append(window.labels[window.own])
    np.testing.assert_array_equal(np.concatenate(answered), positions)
    assert list(places(length, context, backwards=True))[::-1] == list(places(length, context))
    assert window_lengths([length], context, passes=2) == {min(length, context): 2 * len(answered)}


@given(length=st.integers(1, 10**6), context=st.integers(1, 10**5))
def test_a_bucket_holds_its_length_with_bounded_waste(length, context):
    assert length <= bucket(length, context) <= max(64, 1.5 * length)
    assert bucket(context, context) == context


@pytest.fixture(autouse=True, scope="module")
def uncompiled():
    with mock.patch.object(batching, "map_rows", lambda forward, mesh, *arguments: forward(*arguments)):
        yield


def run_on_host(stream, shapes, on_progress=None, **options):
    def forward(module, variables, ids, labels):
        shapes.append(ids.shape)
        return ids

    model = transparent(context=4096)
    return run_windows(forward, model.module, model.variables, stream, on_progress, **options)


def whole(length):
    ids = np.arange(length, dtype=np.int32) % 4
    return Window(ids, ids, length)


@settings(max_examples=30)
@given(st.lists(st.integers(1, 6000), max_size=100))
def test_every_window_comes_back_whole_and_in_order(lengths):
    progress = []
    results = list(run_on_host(map(whole, lengths), [], progress.append))
    assert [window.bases for window, _ in results] == lengths
    assert sum(progress) == sum(lengths)
    for window, row in results:
        np.testing.assert_array_equal(row[: window.bases], window.ids)
        assert (row[window.bases :] == 6).all()


@pytest.mark.parametrize(("threads", "read"), [(1, 300), (2, 400)])
def test_an_endless_stream_is_read_only_a_little_ahead(monkeypatch, threads, read):
    monkeypatch.setattr(batching, "batches_at_once", lambda *_: threads)
    monkeypatch.setattr(batching, "_BASES_SORTED_AT_ONCE", 10_000)
    counter, shapes = itertools.count(), []
    list(itertools.islice(run_on_host((whole(100) for _ in counter), shapes), 250))
    assert next(counter) == read
    assert len(set(shapes)) == 1


def test_wide_results_wait_in_smaller_pools(monkeypatch):
    monkeypatch.setattr(batching, "batches_at_once", lambda *_: 1)
    counter = itertools.count()
    next(run_on_host((whole(128) for _ in counter), [], values_per_base=1024))
    assert next(counter) == 128


def test_a_job_of_one_batch_is_shared_among_the_threads(monkeypatch):
    monkeypatch.setattr(batching, "batches_at_once", lambda *_: 4)
    shapes = []
    list(run_on_host([whole(64)] * 32, shapes))
    assert shapes == [(8, 64)] * 4


def test_extras_go_in_and_pytrees_come_out():
    def forward(module, variables, ids, labels, extras):
        return {"base": ids[np.arange(len(ids)), extras["at"]], "width": np.full(len(ids), ids.shape[1])}

    model, lengths = transparent(context=4096), [10, 3000, 70, 7, 8]
    stream = (whole(length)._replace(extras={"at": np.int32(length - 1)}) for length in lengths)
    rows = [row for _, row in run_windows(forward, model.module, model.variables, stream)]
    assert [row["base"] for row in rows] == [(length - 1) % 4 for length in lengths]


def test_a_shape_is_added_only_if_it_saves_more_than_it_costs():
    for short, shape in ((10, (4, 1024)), (11, (16, 64))):
        shapes = Shapes(4096, bases_per_batch=4096, bases_per_compilation=10_000, devices=1)
        shapes.plan({1000: 4, 50: short}, complete=True)
        assert (shapes.holding(1000), shapes.holding(50)) == ((4, 1024), shape)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("order", ["shuffled", "rising", "falling"])
@pytest.mark.parametrize("spread", ["even", "logarithmic", "short"])
def test_mixed_lengths_take_at_most_ten_shapes_and_little_padding(spread, order, known):
    draws = np.random.default_rng(0).random(10_000)
    lengths = {"even": 50 + 4000 * draws, "logarithmic": 50 * 80**draws, "short": 50 + 150 * draws}[spread]
    lengths = lengths.astype(int).tolist()
    lengths = lengths if order == "shuffled" else sorted(lengths, reverse=order == "falling")
    bases, shapes = np.zeros(4096, np.int32), []
    stream = (Window(bases[:length], bases[:length], length) for length in lengths)
    collections.deque(
        run_on_host(stream, shapes, expected=window_lengths(lengths, 4096) if known else None), 0
    )
    assert len(set(shapes)) <= 10
    assert sum(lengths) / sum(map(np.prod, shapes)) > (0.84 if known else 0.7)
