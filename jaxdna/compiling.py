"""What the outermost `jit` of a program that runs a model asks of XLA."""

from collections.abc import Callable
from typing import Any

import jax

COMPILER_OPTIONS = {
    # cuBLAS's first choice is as fast, and the search for others is most of a GPU's compile time.
    # The search also picks differently from run to run, which changes the rounding.
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
    # Merged matmuls need their results cut apart again, which copies them.
    "xla_gpu_dot_merger_threshold_mb": 0,
    # XLA stops at 256 bits by default, even where the CPU has AVX-512.
    "xla_cpu_prefer_vector_width": 512,
    # Without it, a step copies both of Adam's moments before it overwrites them.
    "xla_cpu_copy_insertion_use_region_analysis": True,
}
"""Each kind of device ignores the others' options."""


class Program:
    """`jax.jit` with `COMPILER_OPTIONS`. JAX refuses options inside another `jit`, so there it has none."""

    def __init__(self, function: Callable[..., Any], **settings: Any) -> None:
        self._outermost = jax.jit(function, compiler_options=COMPILER_OPTIONS, **settings)
        self._nested = jax.jit(function, **settings)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((arguments, named)))
        return (self._nested if traced else self._outermost)(*arguments, **named)

    def trace(self, *arguments: Any, **named: Any) -> jax.stages.Traced:
        return self._outermost.trace(*arguments, **named)

    def lower(self, *arguments: Any, **named: Any) -> jax.stages.Lowered:
        return self._outermost.lower(*arguments, **named)
