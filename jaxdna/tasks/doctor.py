"""What this machine offers, and whether each kernel gives right values on it."""

import concurrent.futures
import dataclasses
import importlib
import importlib.metadata
import os
import pkgutil
import platform
import shutil
import subprocess
from collections.abc import Callable, Iterator
from typing import Any, Literal

import jax
import jax.numpy as jnp

import jaxdna
import jaxdna_kernels
from jaxdna.errors import UserError
from jaxdna.layers.execution import Execution
from jaxdna_kernels import attention, feed_forward, moe
from jaxdna_kernels.backends import BackendError, Kernel, gpu, interpreting
from jaxdna_kernels.checking import compare

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "triton", "jax-triton", "torch")
_HEAD_SIZES = (32, 64, 128, 256)
_ROWS, _WIDTH = (512, 8192), 1024
_NVIDIA_SMI_SECONDS = 20


@dataclasses.dataclass(frozen=True)
class Outcome:
    """One backend of one kernel, in one type, against the reference."""

    backend: str
    dtype: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    error: float | None = None
    limit: float | None = None


def machine() -> dict[str, Any]:
    try:
        devices = jax.devices()
    except RuntimeError as error:
        raise UserError(f"JAX cannot start: {error}") from None
    versions = {"jaxdna": jaxdna.__version__, "python": platform.python_version()}
    return {
        "versions": versions | {name: _version(name) for name in _LIBRARIES},
        "platform": devices[0].platform,
        "devices": [device.device_kind for device in devices],
        "compilation_cache": jax.config.jax_compilation_cache_dir,  # type: ignore[attr-defined]
        "warnings": list(_unused_cards()),
    }


def kernels() -> list[Kernel]:
    packages = [module.name for module in pkgutil.iter_modules(jaxdna_kernels.__path__) if module.ispkg]
    return [importlib.import_module(f"jaxdna_kernels.{name}").KERNEL for name in packages]


def examine(kernels: list[Kernel], on_check: Callable[[], None]) -> dict[str, dict[str, Any]]:
    """For each kernel: the backend that `auto` takes, why others cannot run, and the checks' outcomes."""

    def examine_one(kernel: Kernel) -> dict[str, Any]:
        outcomes = []
        for backend, dtype in planned_checks(kernel):
            outcomes.append(dataclasses.asdict(check(kernel, backend, dtype)))
            on_check()
        obstacles = {
            name: why for name, backend in kernel.gpu_backends.items() if (why := backend.obstacle())
        }
        return {"default": _default_backend(kernel), "unavailable": obstacles, "checks": outcomes}

    # Nearly all of the time goes to compilers, which run side by side.
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return dict(zip((kernel.name for kernel in kernels), pool.map(examine_one, kernels), strict=True))


def planned_checks(kernel: Kernel) -> list[tuple[str, str]]:
    """Each usable backend, with each type."""
    usable = ["xla", *(name for name, backend in kernel.gpu_backends.items() if not backend.obstacle())]
    return [(backend, dtype) for backend in usable for dtype in ("float32", "bfloat16")]


def check(kernel: Kernel, backend: str, dtype: str) -> Outcome:
    """Compares the value and the gradients of the kernel's example with the reference's."""
    if backend == "triton" and dtype == "bfloat16" and interpreting():
        return Outcome(backend, dtype, "skipped", "Triton's interpreter has no bfloat16")
    try:
        result = compare(kernel.example(jnp.dtype(dtype)), backend)
    except Exception as error:  # One backend that fails to compile must not hide the others.
        # A backend may decline float32, but every one must run in the type that a GPU computes in.
        declined = isinstance(error, BackendError) and dtype == "float32"
        first_line = str(error).strip().partition("\n")[0]
        detail = first_line if isinstance(error, BackendError) else f"{type(error).__name__}: {first_line}"
        return Outcome(backend, dtype, "skipped" if declined else "failed", detail)
    detail = f"error {result.error:.1e} in {result.what}, limit {result.limit:.1e}"
    return Outcome(
        backend, dtype, "passed" if result.passed else "failed", detail, result.error, result.limit
    )


def _default_backend(kernel: Kernel) -> str | None:
    try:
        chosen = _choices(kernel)
    except Exception:  # The check on first use has failed; the outcomes say how.
        return None
    if len(backends := set(chosen.values())) == 1:
        return backends.pop()
    return ", ".join(f"{backend} at {shape}" for shape, backend in chosen.items())


def _choices(kernel: Kernel) -> dict[str, str]:
    """What `auto` takes, at each shape that may change it."""
    dtype = Execution().compute_dtype
    if kernel is attention.KERNEL:
        return {f"head size {size}": attention.choose_backend("auto", dtype, size) for size in _HEAD_SIZES}
    for package in (feed_forward, moe):
        if kernel is package.KERNEL:
            return {f"{n:,} rows": package.choose_backend("auto", dtype, n, _WIDTH, _WIDTH) for n in _ROWS}
    return {"any shape": kernel.choose("auto")}


def _version(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None


def _unused_cards() -> Iterator[str]:
    if gpu() is not None or shutil.which("nvidia-smi") is None:
        return
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        cards = subprocess.check_output(query, text=True, timeout=_NVIDIA_SMI_SECONDS).splitlines()
    except (OSError, subprocess.SubprocessError):
        yield "nvidia-smi is installed but finds no working card; if there is one, check its driver"
        return
    if not cards:
        return
    settings = [name for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES") if name in os.environ]
    if not any(_version(f"jax-cuda{major}-plugin") for major in (12, 13)):
        cure = "install jaxdna's `cuda` extra"
    elif settings:
        cure = f"unset {' and '.join(settings)}"
    else:
        cure = "check that the driver is new enough for JAX's CUDA plugin"
    yield f"this machine has {cards[0]}, but JAX runs on the CPU; {cure}"
