"""Equal layers in a row, with their variables stacked along a leading axis."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from jaxdna.layers.execution import Execution


def child_variables(parent: nn.Module, name: str, initialise: Callable[[jax.Array], PyTree]) -> PyTree:
    """The variables of a child that is applied as a pure function, kept under `name` in `parent`."""
    if parent.is_initializing():
        for collection, values in initialise(parent.make_rng("params")).items():
            parent.put_variable(collection, name, values)
    return {collection: values[name] for collection, values in parent.variables.items() if name in values}


def repeat(
    parent: nn.Module, name: str, layer: nn.Module, count: int, execution: Execution, x: PyTree, *context: Any
) -> tuple[PyTree, PyTree]:
    """Applies `count` layers like `layer`, which is built with `parent=None`.

    A layer maps `(x, *context)` to `(x, extras)`. Returns the last `x` and the stacked extras.
    """

    def initialise(key: jax.Array) -> PyTree:
        return jax.vmap(lambda key: layer.init(key, x, *context))(jax.random.split(key, count))

    def apply(x: PyTree, variables: PyTree) -> tuple[PyTree, PyTree]:
        return layer.apply(variables, x, *context)

    variables = child_variables(parent, name, initialise)
    unrolled = execution.unroll or count == 1
    # jit traces the layer once, however often it is unrolled.
    step = jax.jit(jax.checkpoint(apply, prevent_cse=unrolled) if execution.remat else apply)
    if not unrolled:
        return jax.lax.scan(step, x, variables)
    leaves, structure = jax.tree.flatten(variables)
    extras = []
    for own in zip(*map(jnp.unstack, leaves), strict=True):
        x, extra = step(x, jax.tree.unflatten(structure, own))
        extras.append(extra)
    return x, jax.tree.map(lambda *parts: jnp.stack(parts), *extras)
