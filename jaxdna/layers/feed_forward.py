"""The gated feed-forward layer: SwiGLU or GEGLU."""

import flax.linen as nn
from jaxtyping import Array, Float

from jaxdna.layers.execution import Execution
from jaxdna.layers.linear import Matrix
from jaxdna_kernels.feed_forward import Activation, gated_feed_forward


class GatedFeedForward(nn.Module):
    """`down(activation(gate(x)) * up(x))`, without biases."""

    hidden_width: int
    execution: Execution
    activation: Activation = "silu"
    output_std: float = 0.02
    std: float = 0.02

    @nn.compact
    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        width, dtype = x.shape[-1], self.execution.compute_dtype
        gate, up = (Matrix(self.std, name=name)(width, self.hidden_width) for name in ("gate", "up"))
        down = Matrix(self.output_std, name="down")(self.hidden_width, width)
        # This layer has no Triton kernel.
        backend = "xla" if self.execution.backend == "triton" else self.execution.backend
        arrays = (array.astype(dtype) for array in (x, gate, up, down))
        return gated_feed_forward(*arrays, activation=self.activation, backend=backend)
