import jax
import pytest

from jaxdna import compiling


def test_the_options_are_known_to_xla():
    assert compiling.Program(lambda x: 2 * x)(3) == 6


def test_the_options_reach_the_compiler_unless_the_program_is_inside_another(monkeypatch):
    monkeypatch.setattr(compiling, "COMPILER_OPTIONS", {"no_such_option": 1})
    double = compiling.Program(lambda x: 2 * x)
    assert jax.jit(double)(3) == 6
    for run in (
        lambda: double(3),
        lambda: double.lower(3).compile(),
        lambda: double.trace(3).lower().compile(),
    ):
        with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_option"):
            run()
