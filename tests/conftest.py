import os
import shutil
import signal
from pathlib import Path

import hypothesis
import pytest

# Triton reads this when it is imported. With a GPU, the same tests run the compiled kernels.
if shutil.which("nvidia-smi") is None:
    os.environ.setdefault("TRITON_INTERPRET", "1")

os.environ["HF_HUB_OFFLINE"] = "1"
# Each core has a test of its own, and idle OpenMP threads would spin on it.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import jax

jax.config.update("jax_numpy_dtype_promotion", "strict")
# Nearly all of a test's time is compilation. The commands that tests start are still optimised.
jax.config.update("jax_disable_most_optimizations", shutil.which("nvidia-smi") is None)

# A job started in the background ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real genomes and format samples, which is not part of the repository."""
    folder = Path(os.environ.get("JAXDNA_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real genomes are absent; point JAXDNA_TEST_DATA at them")
    return folder
