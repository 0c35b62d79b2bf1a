"""The one way to launch a Triton kernel: through jax-triton, or in Triton's interpreter."""

import contextlib
import dataclasses
import threading
from collections.abc import Sequence
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array

from jaxdna_kernels.backends import gpu, interpreting
from jaxdna_kernels.triton_cache import import_jax_triton

_interpreter_lock = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    integers: tuple[int, ...]
    outputs: tuple[jax.ShapeDtypeStruct, ...]
    num_warps: int
    num_stages: int
    constants: dict[str, Any]


def launch(
    kernel: Any,
    *,
    grid: Sequence[int],
    inputs: Sequence[Array],
    integers: Sequence[int] = (),
    outputs: Sequence[jax.ShapeDtypeStruct],
    num_warps: int = 4,
    num_stages: int = 2,
    **constants: Any,
) -> Sequence[Array]:
    """Runs `kernel(*inputs, *integers, *outputs, **constants)` and returns the outputs.

    Outputs start undefined. `integers` cause no recompilation of the kernel, but Triton learns
    nothing of their alignment: pass strides as constants. There is no gradient; wrap the caller
    in `jax.custom_vjp`. Only the first axis of `grid` may exceed 65,535.
    """
    call = Launch(kernel, tuple(grid), tuple(integers), tuple(outputs), num_warps, num_stages, constants)
    run = _interpret if interpreting() else run_on_gpu
    return jax.custom_batching.sequential_vmap(lambda *arrays: run(call, arrays))(*inputs)


def run_on_gpu(call: Launch, arrays: Sequence[Array]) -> Sequence[Array]:
    card = gpu()
    assert card is not None
    return import_jax_triton().triton_call(
        *arrays,
        *call.integers,
        kernel=call.kernel,
        out_shape=call.outputs,
        grid=call.grid,
        num_warps=call.num_warps,
        num_stages=call.num_stages,
        compute_capability=card.compute_capability,
        **call.constants,
    )


def _interpret(call: Launch, arrays: Sequence[Array]) -> Sequence[Array]:
    import torch

    if any(x.dtype == "bfloat16" for x in arrays):
        raise TypeError("Triton's interpreter computes wrongly in bfloat16; use float32 or float16")

    def on_host(_: Any, results: Sequence[Any], *operands: Any) -> None:
        outputs = [np.asarray(result) for result in results]
        for output in outputs:
            # Poison shows any element that the kernel fails to write.
            output.fill(np.nan if np.issubdtype(output.dtype, np.floating) else -1)
        inputs = [torch.from_numpy(np.asarray(x).copy()) for x in operands]
        # Masked lanes may overflow harmlessly, as they do on a GPU.
        with _interpreter_lock, np.errstate(all="ignore"), _mended_interpreter():
            call.kernel[call.grid](*inputs, *call.integers, *map(torch.from_numpy, outputs), **call.constants)

    # `pure_callback` copies large operands on XLA's threads, and hangs when each device has taken one.
    return buffer_callback(on_host, call.outputs)(*arrays)


def _mended_interpreter() -> contextlib.AbstractContextManager:
    """Triton 3.6 holds scalars as arrays of one element, which NumPy 2.4's `int` rejects."""
    import triton.language as tl
    from triton.runtime import interpreter

    patch_language = interpreter._patch_lang
    scopes: dict[str, Any] = {}

    def patch_once(function: Any) -> Any:
        # Triton would repeat this at every call of a helper, for most of the running time.
        if function.__module__ not in scopes:
            scopes[function.__module__] = patch_language(function)
            scopes[function.__module__].set_attr(tl.tensor, "__index__", lambda x: x.handle.data.item())
        return scopes[function.__module__]

    return mock.patch.object(interpreter, "_patch_lang", patch_once)
