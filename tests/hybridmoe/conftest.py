from pathlib import Path

import pytest

from jaxdna.checkpoints.importing import read_checkpoint


@pytest.fixture(scope="session")
def golden_folder():
    return Path(__file__).parents[1] / "golden" / "hybridmoe"


@pytest.fixture(scope="session")
def golden_model(golden_folder):
    """The config and the variables."""
    return read_checkpoint(golden_folder)[:2]
