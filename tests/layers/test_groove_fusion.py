"""A CPU gathers Groove Fusion's rows, and a GPU multiplies."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxdna.layers.execution import Execution
from jaxdna.layers.groove_fusion import GrooveFusion
from jaxdna_kernels.backends import Gpu, assume_gpu


def test_both_ways_give_the_same_values_and_gradients():
    layer = GrooveFusion((3, 5), Execution(dtype="float32"))
    random = np.random.default_rng(0)
    ids, table = jnp.asarray(random.integers(-1, 8, (2, 19))), jnp.asarray(random.standard_normal((7, 8)))
    variables = layer.init(jax.random.key(0), ids, table)

    def values_and_gradients():
        out, pull_back = jax.vjp(
            lambda variables, table: layer.apply(variables, ids, table), variables, table
        )
        return layer.apply(variables, ids, table), out, pull_back(out)

    gathered = values_and_gradients()
    with assume_gpu(Gpu("NVIDIA H100 80GB HBM3", 90)):
        chex.assert_trees_all_close(gathered, values_and_gradients(), rtol=1e-4, atol=1e-5)
