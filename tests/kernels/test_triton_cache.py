from unittest import mock

import jax
import pytest

from jaxdna_kernels.triton_cache import cached


@pytest.fixture
def folder(tmp_path):
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    yield tmp_path
    jax.config.update("jax_compilation_cache_dir", before)


def test_each_key_is_computed_once(folder):
    compute = mock.Mock(side_effect=[{"ptx": "a"}, {"ptx": "b"}])
    assert [cached(key, compute)["ptx"] for key in "xyxy"] == list("abab")


@pytest.mark.parametrize("kept", [0, 1, 20, -1])
def test_an_entry_that_is_cut_off_is_replaced(folder, kept):
    compute = mock.Mock(return_value={"ptx": "a"})
    cached("x", compute)
    (entry,) = folder.glob("*/*")
    entry.write_bytes(entry.read_bytes()[:kept])
    assert cached("x", compute) == cached("x", compute) == {"ptx": "a"}
    assert compute.call_count == 2


def test_a_cache_that_cannot_be_written_only_costs_time(folder):
    (folder / "triton-1").touch()
    assert cached("x", lambda: {"ptx": "a"}) == {"ptx": "a"}
