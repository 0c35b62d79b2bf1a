"""RMS and layer normalisation at the start of a residual branch."""

import functools
import importlib

import chex
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxdna_kernels.backends import Backend, GpuBackend, Kernel
from jaxdna_kernels.checking import Example

__all__ = ["KERNEL", "add_and_normalise"]

_MODULES = {"reference": "reference", "xla": "xla", "triton": "triton_norm"}


def add_and_normalise(
    stream: Float[Array, "... width"],
    added: Float[Array, "... width"] | None,
    scale: Float[Array, " width"],
    bias: Float[Array, " width"] | None = None,
    *,
    epsilon: float,
    dtype: DTypeLike,
    backend: Backend = "auto",
) -> tuple[Float[Array, "... width"], Float[Array, "... width"]]:
    """`stream + added` in the stream's type, and its norm in `dtype`. Statistics are in float32.

    It is a layer norm with a `bias`, and an RMS norm without. Go on with the returned stream even
    where nothing is `added`: one pass then sums the gradients of the stream and of the branch.
    """
    chex.assert_equal_shape([x for x in (stream, added) if x is not None])
    chex.assert_shape([x for x in (scale, bias) if x is not None], stream.shape[-1:])
    chosen = KERNEL.choose(backend)
    module = importlib.import_module(f"{__name__}.{_MODULES[chosen if stream.size else 'xla']}")
    return module.add_and_normalise(stream, added, scale, bias, epsilon, jnp.dtype(dtype))


def _example(dtype: jnp.dtype) -> Example:
    random = np.random.default_rng(0)

    def call(stream: Array, added: Array, scale: Array, bias: Array, backend: Backend) -> Array:
        norm = functools.partial(add_and_normalise, epsilon=1e-5, dtype=added.dtype, backend=backend)
        stream, layer = norm(stream, added, scale, bias)
        wide, _ = norm(stream.astype(jnp.float32), layer, scale)
        return jnp.stack([layer, *(x.astype(layer.dtype) for x in norm(wide, None, scale))])

    rows = (jnp.asarray(random.normal(0.5, 1, (3, 37, 200)), dtype) for _ in range(2))
    return Example(call, (*rows, *jnp.asarray(random.uniform(0.5, 1.5, (2, 200)), jnp.float32)))


KERNEL = Kernel("norm", _example, {"triton": GpuBackend(proven_on=("H100",))})
