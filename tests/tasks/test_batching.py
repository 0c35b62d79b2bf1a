import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdna.data.masking import IGNORED
from jaxdna.tasks import batching
from jaxdna.tasks.batching import ShapeChooser, bucket, run_windows
from jaxdna.tasks.windows import Window, windows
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
        answered.append(window.labels[window.labels != IGNORED])
    np.testing.assert_array_equal(np.concatenate(answered), positions)


@given(length=st.integers(1, 10**6), context=st.integers(1, 10**5))
def test_a_bucket_holds_its_length_with_bounded_waste(length, context):
    assert length <= bucket(length, context) <= max(64, 1.5 * length)
    assert bucket(context, context) == context


def run_on_host(stream, shapes, on_progress=None):
    def forward(module, variables, ids, labels):
        shapes.append(ids.shape)
        return ids

    model = transparent(context=4096)
    return run_windows(forward, model.module, model.variables, stream, on_progress)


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


def test_an_endless_stream_is_read_only_a_little_ahead(monkeypatch):
    monkeypatch.setattr(batching, "_BASES_SORTED_AT_ONCE", 10_000)
    counter, shapes = itertools.count(), []
    list(itertools.islice(run_on_host((whole(100) for _ in counter), shapes), 250))
    assert next(counter) == 300
    assert len(set(shapes)) == 1


def test_a_new_shape_is_compiled_only_once_padding_has_cost_as_much():
    chooser = ShapeChooser(bases_per_batch=4096, bases_per_compilation=10_000)
    long = chooser.choose(1024, as_long=4, waiting=100)
    # Each of these batches wastes 4 * (1024 - 64) bases.
    assert [chooser.choose(64, as_long=4, waiting=100) for _ in range(3)] == [long, long, (64, 64)]
    assert chooser.choose(512, as_long=100, waiting=100) == (8, 512)
    assert chooser.choose(2048, as_long=1, waiting=1) == (1, 2048)
