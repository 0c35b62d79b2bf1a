import threading

import pytest

from jaxdna.tasks.overlapping import batches_at_once, side_by_side


def test_batches_run_together_and_return_in_order():
    both_running = threading.Barrier(2, timeout=60)

    def run(batch):
        both_running.wait()
        return -batch

    assert list(side_by_side(run, range(6), 2, lambda _: 100)) == [(n, -n) for n in range(6)]


def test_a_long_batch_starts_only_when_the_last_has_been_handed_over():
    begun = []
    for batch, _ in side_by_side(begun.append, range(4), 8, lambda _: 100_000):
        assert max(begun) == batch


def test_an_error_reaches_the_caller_after_the_results_before_it_and_leaves_no_thread():
    threads, found = threading.active_count(), []
    with pytest.raises(ZeroDivisionError):
        for _, result in side_by_side(lambda batch: 6 // batch, [3, 2, 0, 1], 2, lambda _: 1):
            found.append(result)
    assert found == [2, 3] and threading.active_count() <= threads


def test_large_models_and_several_devices_take_one_batch_at_a_time():
    assert batches_at_once(10**9, 1) == batches_at_once(1000, 2) == 1
