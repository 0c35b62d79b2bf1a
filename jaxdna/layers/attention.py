"""Multi-head self-attention with rotary positions and two-sided windows."""

import flax.linen as nn
from jaxtyping import Array, Float, Int

from jaxdna.layers.execution import Execution
from jaxdna.layers.linear import Linear, Matrix
from jaxdna.layers.products import project_each
from jaxdna.layers.rotary import rotate
from jaxdna_kernels.attention import Radius, attention


class SelfAttention(nn.Module):
    """`radius` is one for all heads or a tuple with one for each; None means no window."""

    heads: int
    radius: Radius
    rotary_width: int
    execution: Execution
    rotary_base: float = 10000.0
    output_std: float = 0.02
    std: float = 0.02

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch length width"],
        segment_ids: Int[Array, "batch length"] | None,
        positions: Int[Array, "#batch length"],
    ) -> Float[Array, "batch length width"]:
        batch, length, width = x.shape
        kernels = [Matrix(self.std, name=name)(width, width) for name in ("query", "key", "value")]
        q, k, v = (y.reshape(batch, length, self.heads, -1) for y in project_each(x, kernels, self.execution))
        q, k = (rotate(part, positions, base=self.rotary_base, width=self.rotary_width) for part in (q, k))
        backend = self.execution.attention_backend or self.execution.backend
        mixed = attention(q, k, v, segment_ids=segment_ids, radius=self.radius, backend=backend)
        return Linear(width, self.execution, self.output_std, name="output")(mixed.reshape(x.shape))
