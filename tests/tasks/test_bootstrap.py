import numpy as np
import pytest
import scipy.stats

from jaxdna.tasks import bootstrap
from jaxdna.tasks.bootstrap import RecordSums, intervals


def test_intervals_agree_with_scipy():
    values = np.random.default_rng(0).exponential(size=200)
    ours = intervals(lambda drawn: {"mean": values[drawn].mean()}, len(values), draws=4000)["mean"]
    theirs = scipy.stats.bootstrap([values], np.mean, method="percentile", rng=1).confidence_interval
    assert ours == pytest.approx(list(theirs), abs=0.012)


def test_too_few_records_or_defined_draws_give_no_interval():
    assert intervals(lambda drawn: {"count": len(drawn)}, 4) == {"count": None}
    found = intervals(lambda drawn: {"never": np.nan, "mostly": 1.0 if drawn[0] else np.nan}, 10)
    assert found == {"never": None, "mostly": [1.0, 1.0]}


@pytest.mark.parametrize("groups", [8192, 500])
def test_grouping_a_sorted_stream_keeps_the_width_of_its_interval(groups, monkeypatch):
    monkeypatch.setattr(bootstrap, "_MOST_GROUPS", groups)
    values, sums = np.random.default_rng(0).normal(size=4000), RecordSums(2)
    for value in sorted(values, key=abs):
        sums.add([value, 1])
    assert sums.total == pytest.approx([values.sum(), 4000])
    low, high = sums.intervals(lambda total: {"mean": total[0] / total[1]})["mean"]
    assert high - low == pytest.approx(2 * 1.96 / 4000**0.5, rel=0.15)
