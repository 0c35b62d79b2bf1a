"""BiMamba-2: two directions of Mamba-2 that share their projections."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdna.layers.execution import Execution
from jaxdna.layers.linear import Linear, SplitLinear, uniform
from jaxdna_kernels.ssd import MambaWeights, bidirectional_mamba


def _step_bias(key: Array, shape: tuple[int, ...]) -> Array:
    step = jnp.exp(jax.random.uniform(key, shape, minval=math.log(1e-3), maxval=math.log(0.1)))
    return jnp.log(jnp.expm1(step))


def _log_decay_rate(key: Array, shape: tuple[int, ...]) -> Array:
    return jnp.log(jax.random.uniform(key, shape, minval=1, maxval=16))


class BiMamba(nn.Module):
    execution: Execution
    state_size: int = 128
    head_width: int = 64
    expand: int = 2
    conv_taps: int = 4
    epsilon: float = 1e-5
    output_std: float = 0.02
    std: float = 0.02

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch length width"], segment_ids: Int[Array, "batch length"] | None
    ) -> Float[Array, "batch length width"]:
        inner = self.expand * x.shape[-1]
        heads, channels = inner // self.head_width, inner + 2 * self.state_size
        conv_init = uniform(self.conv_taps**-0.5)
        weights = MambaWeights(
            conv_kernel=self.param("conv_kernel", conv_init, (2, self.conv_taps, channels)),
            conv_bias=self.param("conv_bias", conv_init, (2, channels)),
            step_bias=self.param("step_bias", _step_bias, (2, heads)),
            log_decay_rate=self.param("log_decay_rate", _log_decay_rate, (2, heads)),
            skip=self.param("skip", nn.initializers.ones, (2, heads)),
            scale=self.param("scale", nn.initializers.ones, (2, inner)),
        )
        sizes = (inner, inner, 2 * self.state_size, heads)
        gate, values, bc, step_logits = SplitLinear(sizes, self.execution, self.std, name="input")(x)
        mixed = bidirectional_mamba(
            gate,
            values,
            bc,
            step_logits,
            weights,
            segment_ids=segment_ids,
            epsilon=self.epsilon,
            backend=self.execution.backend,
        )
        return Linear(x.shape[-1], self.execution, self.output_std, name="output")(mixed)
