"""Choosing a kernel's backend for the device at hand."""

import concurrent.futures
import dataclasses
import importlib.util
import logging
import os
from collections.abc import Callable, Mapping
from typing import Literal

import jax
import jax.numpy as jnp

from jaxdna_kernels.checking import Example, compare

Backend = Literal["auto", "reference", "xla", "triton", "pallas"]

logger = logging.getLogger("jaxdna_kernels")


class BackendError(RuntimeError):
    """A backend cannot run on this machine, or gives wrong values on it."""


@dataclasses.dataclass(frozen=True)
class Gpu:
    kind: str
    compute_capability: int
    multiprocessors: int = 132


assume_gpu = jax.make_user_context(None)
"""`with assume_gpu(Gpu(...))` traces kernels for a card that this machine need not have."""


def gpu() -> Gpu | None:
    """The card that kernels are being traced for, or None on a CPU."""
    if assume_gpu.value is not None:
        return assume_gpu.value
    device = jax.local_devices()[0]
    if device.platform != "gpu":
        return None
    return Gpu(device.device_kind, int(device.compute_capability.replace(".", "")), device.core_count)


def interpreting() -> bool:
    """Whether Triton kernels run in Triton's interpreter, on the CPU."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def triton_obstacle() -> str | None:
    """Why Triton kernels cannot run here, or None when they can."""
    if interpreting() or assume_gpu.value is not None:
        return None
    card = gpu()
    if card is None:
        return "it needs an NVIDIA GPU"
    if card.compute_capability < 80:
        return f"it needs an Ampere or newer GPU, and this is {card.kind}"
    if importlib.util.find_spec("jax_triton") is None:
        return "jax-triton is missing; install jaxdna's `cuda` extra"
    return None


@dataclasses.dataclass(frozen=True)
class GpuBackend:
    proven_on: tuple[str, ...] = ()
    """Parts of the names of the cards on which the tests have passed."""
    obstacle: Callable[[], str | None] = triton_obstacle


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    """An operation with `reference` and `xla` backends, and some for the GPU."""

    name: str
    example: Callable[[jnp.dtype], Example]
    gpu_backends: Mapping[str, GpuBackend]

    def choose(self, backend: str, fastest_on_gpu: str = "triton") -> str:
        """The backend to run. A named one is returned as it is, or raises `BackendError`."""
        if backend == "auto":
            fastest = self.gpu_backends.get(fastest_on_gpu)
            usable = gpu() is not None and fastest is not None and fastest.obstacle() is None
            backend = fastest_on_gpu if usable else "xla"
        if backend in self.gpu_backends:
            if obstacle := self.gpu_backends[backend].obstacle():
                raise BackendError(f"{self.name} cannot use the {backend} backend: {obstacle}")
        elif backend not in ("reference", "xla"):
            names = ", ".join(["auto", "reference", "xla", *self.gpu_backends])
            raise BackendError(f"{self.name} has no {backend!r} backend; choose one of {names}")
        if assume_gpu.value is None:
            _on_first_use(self, backend)
        return backend


_seen: set[tuple[Kernel, str]] = set()


def _on_first_use(kernel: Kernel, backend: str) -> None:
    if backend == "reference" or (kernel, backend) in _seen:
        return
    _seen.add((kernel, backend))
    logger.info("%s: %s backend", kernel.name, backend)
    card = gpu()
    if card is None or backend not in kernel.gpu_backends:
        return
    if any(name in card.kind for name in kernel.gpu_backends[backend].proven_on):
        return
    try:
        # The caller is usually being traced; a fresh thread is outside its trace.
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            check = pool.submit(lambda: compare(kernel.example(jnp.dtype("bfloat16")), backend)).result()
        if not check.passed:
            raise BackendError(
                f"{kernel.name}'s {backend} backend disagrees with its reference on {card.kind} "
                f"(error {check.error:.2g}, limit {check.limit:.2g}); use the xla backend"
            )
    except BaseException:
        _seen.discard((kernel, backend))
        raise
