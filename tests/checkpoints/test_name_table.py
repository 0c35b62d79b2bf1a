import chex
import numpy as np
import pytest

from jaxdna.checkpoints.name_table import Entry, NameTable, transposed

_random = np.random.default_rng(0).random
PARAMS = {"a": _random((2, 3, 4)), "b": _random((2, 3, 6)), "fused": _random((3, 5))}
VARIABLES = {"params": PARAMS, "state": {"bias": _random(3), "counts": np.zeros(3)}}


def by_head(kernel):
    return kernel.T.reshape(2, -1, 3)


ENTRIES = [
    Entry(("stacked", "tied"), ("params/a", "params/b"), transposed, index=(0,)),
    Entry("interleaved", ("params/a", "params/b"), by_head, index=(1,), axis=1, shape=(-1, 3)),
    Entry("left", "params/fused", transposed, index=np.s_[:, :2]),
    Entry("right", "params/fused", transposed, index=np.s_[:, 2:]),
    Entry("bias", "state/bias"),
]
TABLE = NameTable(ENTRIES, ours_only=["state/counts"])


def test_each_kind_of_entry_converts_both_ways():
    a, b, fused = PARAMS.values()
    stacked = np.vstack([a[0].T, b[0].T])
    expected = {
        "stacked": stacked,
        "tied": stacked,
        "interleaved": np.vstack([a[1].T[:2], b[1].T[:3], a[1].T[2:], b[1].T[3:]]),
        "left": fused.T[:2],
        "right": fused.T[2:],
        "bias": VARIABLES["state"]["bias"],
    }
    chex.assert_trees_all_equal(TABLE.to_torch(VARIABLES), expected)
    chex.assert_trees_all_equal_shapes(TABLE.torch_shapes(VARIABLES), expected)
    chex.assert_trees_all_equal(TABLE.from_torch(expected, VARIABLES, "here"), VARIABLES)
    assert TABLE.to_torch({"params": PARAMS}).keys() == expected.keys() - {"bias"}


def test_a_table_that_would_leave_values_at_zero_is_refused():
    with pytest.raises(LookupError, match="params/fused"):
        NameTable(ENTRIES[:3] + ENTRIES[4:], ["state/counts"]).torch_shapes(VARIABLES)
    copying = NameTable([Entry("x", "params/x", np.copy)])
    with pytest.raises(TypeError, match="copies params/x"):
        copying.from_torch({"x": np.ones(2)}, {"params": {"x": np.ones(2)}}, "here")
