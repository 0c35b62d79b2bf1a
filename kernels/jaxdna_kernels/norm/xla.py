"""The definition, made to keep nothing but the stream for the backward pass."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdna_kernels.norm import reference

normalise = jax.checkpoint(reference.normalise, prevent_cse=False, static_argnums=3)


def add_and_normalise(
    stream: Array, added: Array | None, scale: Array, bias: Array | None, epsilon: float, dtype: jnp.dtype
) -> tuple[Array, Array]:
    stream = stream if added is None else stream + added.astype(stream.dtype)
    return stream, normalise(stream, scale, bias, epsilon).astype(dtype)
