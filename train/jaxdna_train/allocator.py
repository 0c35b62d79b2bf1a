"""Keeping a CPU step's working memory from one step to the next.

XLA allocates it anew for each step, and glibc hands a block that large straight back to the
kernel, which then has to fault in and zero every page again: about a quarter of a step's time.
"""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

import jax

from jaxdna_train.memory import free_bytes

# The parameters of mallopt(3).
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
# Any call to mallopt stops the thresholds from adapting, so they go back to where they would settle.
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 64 << 20}
# A heap that is never trimmed can fragment, and hold the block several times over.
_HEADROOM = 5


def run_steps_on_the_calling_thread() -> None:
    """Only the main thread's heap keeps blocks above 64 MiB. Call it before JAX's first computation."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)


@contextlib.contextmanager
def keeping_freed_memory(step_bytes: int) -> Iterator[None]:
    on_glibc_cpu = jax.default_backend() == "cpu" and platform.libc_ver()[0] == "glibc"
    if not on_glibc_cpu or _HEADROOM * step_bytes > free_bytes():
        yield
        return
    libc = ctypes.CDLL(None)
    for parameter, value in _KEEPING.items():
        libc.mallopt(parameter, value)
    try:
        yield
    finally:
        for parameter, value in _USUAL.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)
