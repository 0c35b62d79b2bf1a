"""What a benchmark hands to the runner, and the plumbing that kernels' benchmarks share."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.pieces import BOTH, FORWARD
from jaxdna_kernels.backends import gpu


class Trial(NamedTuple):
    """One contender's way through one pass."""

    run: Callable[[], Any]
    values: Callable[[Any], Sequence[Any]] = jax.tree.leaves
    """From what `run` returns, the arrays to check, in the order and the layout of ours."""


Start = Callable[[], Trial]
"""Takes the memory that a trial needs, for as long as the trial is kept."""
Contender = Callable[[str], Start | None]
"""Compiles for the named pass, if it takes part in that. It raises if it cannot run here."""


class Contest(NamedTuple):
    contenders: Mapping[str, Contender]
    flops: Mapping[str, float | None]
    """The passes, each with its useful FLOPs."""
    tolerance: float
    """The largest norm of a difference from our values, over the norm of ours."""


def dtype() -> jnp.dtype:
    return jnp.dtype("bfloat16" if gpu() else "float32")


def normal(seed: int, shape: Sequence[int], std: float = 1.0) -> jax.Array:
    """Repeats a pool of prime size, since drawing or compiling for every value would take seconds."""
    pool = (std * np.random.default_rng(seed).standard_normal(1_000_003, np.float32)).astype(dtype())
    return jax.device_put(np.resize(pool, shape))


def to_torch(array: Any) -> Any:
    """A contiguous copy on the same device."""
    import torch

    return torch.from_dlpack(jnp.asarray(array)).clone(memory_format=torch.contiguous_format)


def in_jax(function: Callable[..., jax.Array], inputs: Sequence[Any], cotangent: jax.Array) -> Contender:
    """Its values are the output and then the gradients of the inputs."""

    def both(cotangent: jax.Array, *inputs: Any) -> tuple[Any, ...]:
        output, pull_back = jax.vjp(function, *inputs)
        return output, *pull_back(cotangent)

    runs = {
        FORWARD: functools.partial(jax.jit(function), *inputs),
        BOTH: functools.partial(jax.jit(both), cotangent, *inputs),
    }
    return lambda name: lambda: Trial(runs[name])


def in_torch(
    name: str,
    forward: Callable[[], Any],
    inputs: Sequence[Any],
    cotangent: Any,
    values: Callable[[Any], Sequence[Any]] = jax.tree.leaves,
) -> Start:
    """The pass `name` of `forward`, which reads `inputs`. It returns the output and then their gradients."""
    import torch

    def both() -> tuple[Any, ...]:
        output = forward()
        return output, *torch.autograd.grad(output, inputs, cotangent)

    return lambda: Trial(both if name == BOTH else torch.no_grad()(lambda: (forward(),)), values)


def first_values(count: int, contender: Contender) -> Contender:
    """Checks only the leading values, where the peers keep their parameters in other layouts."""

    def prepare(name: str) -> Start:
        run, values = contender(name)()
        return lambda: Trial(run, lambda result: values(result)[:count])

    return prepare
