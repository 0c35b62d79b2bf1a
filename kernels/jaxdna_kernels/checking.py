"""Comparing a backend's values and gradients with the reference's."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

FLOAT32_LIMIT = 1e-4


@dataclasses.dataclass(frozen=True)
class Example:
    """`call(*arrays, backend=...)` returns one array and is differentiable in all of `arrays`."""

    call: Callable[..., Array]
    arrays: tuple[Array, ...]


@dataclasses.dataclass(frozen=True)
class Check:
    """The result that comes nearest to its limit, or passes it furthest."""

    what: str
    error: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.error <= self.limit


def compare(example: Example, backend: str) -> Check:
    """Relative errors against the float32 reference.

    In 16 bits the limit is twice the reference's own error in that type, which is taken to be
    at least one rounding.
    """
    exact = _results(example.call, [x.astype(jnp.float32) for x in example.arrays], "reference")
    errors = _errors(_results(example.call, list(example.arrays), backend), exact)
    narrowest = min((x.dtype for x in example.arrays), key=lambda dtype: dtype.itemsize)
    if narrowest == jnp.float32:
        limits = [FLOAT32_LIMIT] * len(errors)
    else:
        own = _errors(_results(example.call, list(example.arrays), "reference"), exact)
        limits = [2 * max(error, float(jnp.finfo(narrowest).eps) / 2) for error in own]
    names = ["value", *(f"gradient {i}" for i in range(len(example.arrays)))]
    return max(map(Check, names, errors, limits), key=lambda check: check.error / check.limit)


def _results(call: Callable[..., Array], arrays: list[Array], backend: str) -> list[np.ndarray]:
    def value_and_gradients(*arrays: Array) -> tuple[Array, ...]:
        value, pull_back = jax.vjp(lambda *xs: call(*xs, backend=backend), *arrays)
        # Multiples of 1/16 are the same numbers in every type.
        cotangent = np.round(16 * np.random.default_rng(0).standard_normal(value.shape)) / 16
        return value, *pull_back(jnp.asarray(cotangent, value.dtype))

    return [np.asarray(x).astype(np.float64) for x in jax.jit(value_and_gradients)(*arrays)]


def _errors(results: list[np.ndarray], exact: list[np.ndarray]) -> list[float]:
    # A gradient that is exactly zero is measured against the scale of the value.
    floor = 0.1 * float(np.sqrt(np.mean(exact[0] ** 2))) + 1e-30
    errors = [
        np.linalg.norm(a - b) / max(float(np.linalg.norm(b)), floor)
        for a, b in zip(results, exact, strict=True)
    ]
    return [float(error) if np.isfinite(error) else np.inf for error in errors]
