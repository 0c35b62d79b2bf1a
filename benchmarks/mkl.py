"""PyTorch's CPU matmuls are MKL's, which keeps its AVX-512 code for Intel's processors. This lifts that."""

import os
import subprocess
from pathlib import Path

_LIBRARY = "unlock-mkl.so"


def unlocking_library(folder: Path) -> Path:
    """A library that, preloaded on Linux, answers yes when MKL asks whether the processor is Intel's."""
    library = folder / _LIBRARY
    source = "int mkl_serv_intel_cpu_true(void) { return 1; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    return library


def unlocked() -> bool:
    """Whether this process was started with that library."""
    return _LIBRARY in os.environ.get("LD_PRELOAD", "")
