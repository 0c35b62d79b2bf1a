"""A model's variables as a flat dictionary, and the shapes that a config implies."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util
from jax.sharding import Mesh
from jaxtyping import Array, PyTree

from jaxdna.errors import UserError
from jaxdna.layers.execution import Execution
from jaxdna.models import architecture
from jaxdna.models.base import ModelConfig
from jaxdna.parallel import create_sharded, place

_NAMES_SHOWN = 3
_SMALL_MODEL = 30_000_000


def flatten(variables: PyTree) -> dict[str, Any]:
    """Leaves by their path, such as `params/head/kernel`."""
    return traverse_util.flatten_dict(variables, sep="/")


def unflatten(leaves: Mapping[str, Any]) -> PyTree:
    return traverse_util.unflatten_dict(dict(leaves), sep="/")


@functools.partial(jax.jit, static_argnums=0)
def initialise(config: ModelConfig, key: Array) -> PyTree:
    """Random variables. The forward pass is dead code, and is never compiled."""
    # Variables do not depend on the backend, and the reference is the quickest to trace.
    module = architecture(config.architecture)(config, Execution(dtype="float32", backend="reference"))
    return module.init(key, jnp.zeros((1, 8), jnp.int32))


def random_variables(config: ModelConfig, seed: int, mesh: Mesh | None = None) -> PyTree:
    """Variables on the default device, or in shards on `mesh`."""
    size = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(abstract_variables(config)))
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    if size >= _SMALL_MODEL or (platforms and "cpu" not in platforms):
        if mesh is None:
            return initialise(config, jax.random.key(seed))
        return create_sharded(lambda seed: initialise(config, jax.random.key(seed)), mesh, seed)
    # For a small model, optimising the generators' code takes far longer than running it, above all on a GPU.
    unoptimised: dict[str, Any] = {"xla_backend_optimization_level": 0}
    cpu = jax.local_devices(backend="cpu")[0]
    key = jax.device_put(jax.random.key(seed), cpu)
    variables = jax.device_get(initialise.lower(config, key).compile(unoptimised)(key))
    return jax.device_put(variables) if mesh is None else place(variables, mesh)


def abstract_variables(config: ModelConfig) -> PyTree:
    """The shape and type of each variable, with nothing allocated."""
    return initialise.eval_shape(config, jax.eval_shape(lambda: jax.random.key(0)))


def check_shapes(found: Mapping[str, Any], expected: Mapping[str, Any], where: str) -> None:
    """Refuses missing, extra and misshapen tensors by name. Both mappings' values have a `shape`."""
    problems = {
        "missing": [name for name in expected if name not in found],
        "unexpected": [name for name in found if name not in expected],
        "wrong shape": [
            f"{name} is {tuple(found[name].shape)}, not {tuple(tensor.shape)}"
            for name, tensor in expected.items()
            if name in found and tuple(found[name].shape) != tuple(tensor.shape)
        ],
    }
    listed = [f"{kind}: {first_few(names)}" for kind, names in problems.items() if names]
    if listed:
        raise UserError(f"{where}: the tensors do not fit the model's config; {'; '.join(listed)}")


def first_few(names: list[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
