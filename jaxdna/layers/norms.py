"""Normalisation, with statistics in float32."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdna.layers.execution import Execution
from jaxdna_kernels.norm import add_and_normalise
from jaxdna_kernels.norm.xla import normalise


class Norm(nn.Module):
    """An RMS norm, or with `centre` a layer norm."""

    epsilon: float
    centre: bool = False

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        """Returns float32; the next projection casts, and XLA fuses the two."""
        return normalise(x, *self._weights(x), self.epsilon)

    def branch(
        self,
        stream: Float[Array, "... width"],
        added: Float[Array, "... width"] | None,
        execution: Execution,
        precise: bool = False,
    ) -> tuple[Float[Array, "... width"], Float[Array, "... width"]]:
        """The residual stream with the last branch's output, and the next one's input.

        That is in the compute type, or if `precise` in float32.
        """
        return add_and_normalise(
            stream,
            added,
            *self._weights(stream),
            epsilon=self.epsilon,
            dtype=jnp.float32 if precise else execution.compute_dtype,
            backend=execution.backend,
        )

    @nn.compact
    def _weights(self, x: Array) -> tuple[Array, Array | None]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        return scale, self.param("bias", nn.initializers.zeros, x.shape[-1:]) if self.centre else None
