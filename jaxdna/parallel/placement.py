"""Putting variables, an optimiser's state and batches on a mesh."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from jaxdna.parallel.rules import AnyMesh, row_axes, stored_specs

Fillers = Mapping[str, float]
"""What each of a batch's arrays holds in a row that counts for nothing; 0 for one that is not named."""


def shardings(tree: PyTree, mesh: AnyMesh) -> PyTree:
    """A sharding for each leaf of variables or of a training state. Only shapes are read."""
    return jax.tree.map(lambda spec: NamedSharding(mesh, spec), stored_specs(tree, mesh))


def with_shardings(tree: PyTree, mesh: AnyMesh) -> PyTree:
    """Shapes that carry their shardings, to compile for or to restore into."""
    return jax.tree.map(
        lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
        tree,
        shardings(tree, mesh),
    )


def create_sharded(create: Callable[..., PyTree], mesh: Mesh, *arguments: Any) -> PyTree:
    """`create(*arguments)`, of which each device computes and holds only its own shards."""
    return jax.jit(create, out_shardings=shardings(jax.eval_shape(create, *arguments), mesh))(*arguments)


def place(tree: PyTree, mesh: Mesh) -> PyTree:
    """Moves existing arrays onto the mesh. With several hosts, each passes the same values."""

    def move(leaf: Any, sharding: NamedSharding) -> Array:
        if sharding.is_fully_addressable or not getattr(leaf, "is_fully_addressable", True):
            return jax.device_put(leaf, sharding)
        # `device_put` would send every host's copy to the others, to compare them.
        return jax.make_array_from_callback(leaf.shape, sharding, np.asarray(leaf).__getitem__)

    return jax.tree.map(move, tree, shardings(tree, mesh))


def batch_sharding(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(row_axes(mesh)))


def padded_rows(rows: int, mesh: AnyMesh) -> int:
    """The next number of rows that the devices can share equally."""
    return rows + -rows % mesh.size


def host_rows(rows: int, mesh: Mesh) -> range:
    """This host's share of a batch of `rows`. The last hosts' may be short, or empty."""
    own = _padded_host_rows(rows, mesh)
    return range(min(own.start, rows), min(own.stop, rows))


def place_batch(
    batch: Mapping[str, Any], mesh: Mesh, fillers: Fillers, rows: int | None = None
) -> dict[str, Array]:
    """Splits a batch over the devices, after filling it up to `padded_rows`.

    `batch` is the whole batch. If the whole has `rows` rows instead, it is only this host's `host_rows`.
    """
    if rows is None:
        rows = len(next(iter(batch.values())))
        own = host_rows(rows, mesh)
        batch = {name: array[own.start : own.stop] for name, array in batch.items()}
    filled = fill_rows(batch, len(_padded_host_rows(rows, mesh)), fillers)
    return {
        name: jax.make_array_from_process_local_data(
            batch_sharding(mesh), array, (padded_rows(rows, mesh), *array.shape[1:])
        )
        for name, array in filled.items()
    }


def fill_rows(batch: Mapping[str, Any], rows: int, fillers: Fillers) -> dict[str, Any]:
    """Appends rows that count for nothing, up to `rows`. NumPy's arrays stay on the host."""

    def fill(name: str, array: Any) -> Any:
        if len(array) == rows:
            return array
        library = np if isinstance(array, np.ndarray) else jnp
        filler = library.full((rows - len(array), *array.shape[1:]), fillers.get(name, 0), array.dtype)
        return library.concatenate([array, filler])

    return {name: fill(name, array) for name, array in batch.items()}


def _padded_host_rows(rows: int, mesh: Mesh) -> range:
    each = padded_rows(rows, mesh) // mesh.size
    own = [i for i, device in enumerate(mesh.devices.flat) if device.process_index == jax.process_index()]
    return range(own[0] * each, (own[-1] + 1) * each)
