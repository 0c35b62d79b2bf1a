import pytest

import jaxdna
from tests.cli.conftest import jaxdna_command  # noqa: F401
from tests.data.conftest import cache  # noqa: F401
from tests.variants.samples import GENOME, neighbourly


@pytest.fixture(scope="session")
def model():
    return neighbourly()


@pytest.fixture
def command(jaxdna_command, model, monkeypatch, tmp_path):  # noqa: F811
    """Runs a command with the stand-in as MODEL, in a folder that holds genome.fa."""
    monkeypatch.setattr(jaxdna, "load", lambda *_, **__: model)
    (tmp_path / "genome.fa").write_text("".join(f">{name}\n{bases}\n" for name, bases in GENOME.items()))
    return lambda name, *arguments: jaxdna_command(name, "stand-in", *arguments)
