import logging
import shutil

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from jaxdna.models import ARCHITECTURES
from jaxdna_train import pretrain, pretraining
from tests.train import runs, stand_in


@pytest.fixture(scope="package", autouse=True)
def _stand_in_and_caches(tmp_path_factory):
    """The runs in this package share a few programs, so each is compiled once."""
    cache = tmp_path_factory.mktemp("cache")
    options = {
        "jax_compilation_cache_dir": str(cache / "compiled"),
        "jax_persistent_cache_min_compile_time_secs": 0.0,
    }
    before = {name: getattr(jax.config, name) for name in options}

    def configure(values):
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXDNA_CACHE", str(cache))
        patch.setitem(ARCHITECTURES, "stand-in", stand_in.ENTRY["stand-in"])
        configure(options)
        yield
        configure(before)


@pytest.fixture
def messages(caplog, monkeypatch):
    """`caplog`, even after the command has given the logger a handler of its own."""
    monkeypatch.setattr(logging.getLogger("jaxdna_train"), "propagate", True)
    return caplog


@pytest.fixture
def no_plot(monkeypatch):
    """Drawing takes longer than a whole run of the stand-in."""
    monkeypatch.setattr(pretraining, "plot_loss", lambda rows, path: None)


@pytest.fixture(scope="package")
def genome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("genomes [2]")
    runs.write_genome(folder / "second.fa", seed=2)
    return runs.write_genome(folder / "first.fa", seed=1)


@pytest.fixture(scope="package")
def unbroken(tmp_path_factory, genome):
    """The folder of a finished run. Tests that change it take `finished`."""
    out = tmp_path_factory.mktemp("unbroken")
    pretrain(runs.settings(genome), out)
    return out


@pytest.fixture
def finished(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")
