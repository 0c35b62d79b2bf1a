import pytest

from jaxdna.models import ARCHITECTURES
from tests.train import runs, stand_in


@pytest.fixture(scope="package", autouse=True)
def _stand_in_and_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXDNA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setitem(ARCHITECTURES, "stand-in", stand_in.ENTRY["stand-in"])
        yield


@pytest.fixture(scope="package")
def genome(tmp_path_factory):
    return runs.write_genome(tmp_path_factory.mktemp("genomes") / "genome.fa", seed=1)
