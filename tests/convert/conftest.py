import functools

import pytest
import torch

from jaxdna.checkpoints import load_model
from tests.api.samples import GOLDEN, SAVED
from tests.cli.conftest import jaxdna_command  # noqa: F401

SOURCES = {
    "ldarnet": GOLDEN / "ldarnet" / "model.pt",
    "hybridmoe": GOLDEN / "hybridmoe",
    "trinity": SAVED / "trinity",
}


@pytest.fixture(scope="session")
def sample():
    """Gives the config and the variables of an architecture's small checkpoint."""
    return functools.cache(lambda architecture: load_model(SOURCES[architecture]))


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)
