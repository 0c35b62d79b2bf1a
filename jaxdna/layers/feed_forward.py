"""The gated feed-forward layer: SwiGLU or GEGLU."""

from collections.abc import Callable

import flax.linen as nn
from jaxtyping import Array, Float

from jaxdna.layers.execution import Execution
from jaxdna.layers.linear import Linear


class GatedFeedForward(nn.Module):
    """`down(activation(gate(x)) * up(x))`, without biases."""

    hidden_width: int
    execution: Execution
    activation: Callable[[Array], Array] = nn.silu
    output_std: float = 0.02

    @nn.compact
    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        gate = Linear(self.hidden_width, self.execution, name="gate")(x)
        up = Linear(self.hidden_width, self.execution, name="up")(x)
        return Linear(x.shape[-1], self.execution, self.output_std, name="down")(self.activation(gate) * up)
