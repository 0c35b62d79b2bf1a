"""The gated feed-forward layer: SwiGLU or GEGLU."""

from collections.abc import Callable

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from jaxdna.layers.execution import Execution
from jaxdna.layers.linear import Linear


class GatedFeedForward(nn.Module):
    """`down(activation(gate(x)) * up(x))`, without biases."""

    hidden_width: int
    execution: Execution
    activation: Callable[[Array], Array] = nn.silu
    output_std: float = 0.02
    std: float = 0.02

    @nn.compact
    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        x = x.astype(self.execution.compute_dtype)
        gate = Linear(self.hidden_width, self.execution, self.std, name="gate")(x)
        up = Linear(self.hidden_width, self.execution, self.std, name="up")(x)
        # Recomputing the activation is free once fused, and saves keeping three more arrays.
        hidden = jax.checkpoint(lambda gate, up: self.activation(gate) * up, prevent_cse=False)(gate, up)
        return Linear(x.shape[-1], self.execution, self.output_std, name="down")(hidden)
