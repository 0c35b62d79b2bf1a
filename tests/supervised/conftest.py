import logging

import pytest

import jaxdna
from jaxdna.models import ARCHITECTURES
from tests.cli.conftest import jaxdna_command  # noqa: F401
from tests.supervised.samples import QUICK, gc_examples, write_csv
from tests.train import stand_in


@pytest.fixture(scope="package", autouse=True)
def _stand_in(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXDNA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setitem(ARCHITECTURES, "stand-in", stand_in.ENTRY["stand-in"])
        yield


@pytest.fixture
def messages(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("jaxdna"), "propagate", True)
    return caplog


@pytest.fixture(scope="package")
def model(_stand_in):
    return jaxdna.create(stand_in.StandInConfig())


@pytest.fixture(scope="package")
def saved(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model.save(folder)
    return folder


@pytest.fixture(scope="package")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    for seed, (split, count) in enumerate({"train": 96, "dev": 32, "test": 32}.items()):
        write_csv(folder / f"{split}.csv", *gc_examples(count, seed))
    return folder


@pytest.fixture(scope="package")
def tuned(model, dataset, tmp_path_factory):
    """A finished job's model and report."""
    return jaxdna.finetune(model, dataset, tmp_path_factory.mktemp("tuned"), **QUICK)
