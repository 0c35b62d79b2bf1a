"""Running a whole model on each device's own rows, under one `shard_map`.

Inside it every array is the device's own, so a kernel needs no partitioning rule and the compiler
cannot gather an activation. The only traffic is what this package writes out.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from jaxdna.compiling import Program
from jaxdna.parallel.placement import fill_rows, padded_rows
from jaxdna.parallel.rules import AXES, AnyMesh, axes_of, row_axes, stored_specs, working_specs


def on_shards(
    function: Callable[..., tuple[PyTree, PyTree]], mesh: AnyMesh, variables: PyTree, *rows: PyTree
) -> tuple[PyTree, PyTree]:
    """`function(variables, *rows)` gives results for each row, to be joined, and sums, to be added."""
    if mesh.size == 1:
        return function(variables, *rows)
    gather, axes = gatherer(variables, mesh), row_axes(mesh)

    def on_shard(shards: PyTree, rows: PyTree) -> tuple[PyTree, PyTree]:
        results, sums = function(gather(shards), *rows)
        return results, jax.tree.map(lambda x: jax.lax.psum(x, axes), sums)

    inputs = stored_specs(variables, mesh), PartitionSpec(axes)
    return shard_map(on_shard, mesh, inputs, (PartitionSpec(axes), PartitionSpec()))(variables, rows)


def on_any_rows(
    function: Callable[..., tuple[PyTree, PyTree]],
    mesh: AbstractMesh,
    variables: PyTree,
    ids: Array,
    pad_id: int,
) -> tuple[PyTree, PyTree]:
    """`on_shards` for a user's own program, with any number of rows and any kind of mesh."""

    def run(mesh: AbstractMesh, variables: PyTree, ids: Array) -> tuple[PyTree, PyTree]:
        filled = fill_rows({"ids": ids}, padded_rows(len(ids), mesh), {"ids": pad_id})["ids"]
        results, sums = on_shards(function, mesh, variables, filled)
        return jax.tree.map(lambda result: result[: len(ids)], results), sums

    if not mesh.explicit_axes:
        return run(mesh, variables, ids)
    # Along explicit axes, which `jax.make_mesh` gives, JAX moves no array unless it is told to.
    rows = PartitionSpec(*jax.typeof(ids).sharding.spec[:1])
    outputs = NamedSharding(mesh, rows), NamedSharding(mesh, PartitionSpec())
    return jax.sharding.auto_axes(
        lambda *arrays: run(jax.sharding.get_abstract_mesh(), *arrays), out_sharding=outputs
    )(variables, ids)


def map_rows(
    function: Callable[..., PyTree], mesh: AnyMesh, module: Hashable, variables: PyTree, *rows: PyTree
) -> PyTree:
    """`function(module, variables, *rows)`, jitted, for results with one row for each row of the input."""
    # Two equal partials are not equal to `jit`, which would compile for each.
    bound = functools.partial(function, module)
    # A `jit` that has compiler options of its own could not run inside ours.
    plain = bound.func.__wrapped__ if isinstance(bound.func, jax.stages.Wrapped) else bound.func  # type: ignore[attr-defined]
    return _map_rows(plain, bound.args, tuple(bound.keywords.items()), mesh, variables, rows)


@functools.partial(Program, static_argnums=(0, 1, 2, 3))
def _map_rows(
    function: Callable[..., PyTree], first: tuple, named: tuple, mesh: AnyMesh, variables: PyTree, rows: tuple
) -> PyTree:
    bound = functools.partial(function, *first, **dict(named))
    return on_shards(lambda *arrays: (bound(*arrays), None), mesh, variables, *rows)[0]


@functools.partial(Program, static_argnums=(0, 1, 2))
def sum_rows(
    function: Callable[..., PyTree], mesh: AnyMesh, module: Hashable, variables: PyTree, *rows: PyTree
) -> PyTree:
    """`function(module, variables, *rows)`, for results that are sums over the rows."""
    return on_shards(lambda *arrays: (None, function(module, *arrays)), mesh, variables, *rows)[1]


def mesh_of(*arrays: PyTree) -> AbstractMesh | None:
    """The mesh that is set or that `arrays` lie on, if it has several devices and this is no shard of it."""
    current = jax.sharding.get_abstract_mesh()
    if current.manual_axes:
        return None
    meshes = [current, *(jax.typeof(array).sharding.mesh for array in jax.tree.leaves(arrays))]
    return next((mesh for mesh in meshes if mesh.size > 1), None)


def shard_map(function: Callable[..., Any], mesh: AnyMesh, inputs: PyTree, outputs: PyTree) -> Any:
    # Kernels do not say over which axes their results vary, so JAX cannot check that.
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def gatherer(variables: PyTree, mesh: AnyMesh) -> Callable[[PyTree], PyTree]:
    """For use on a shard: from stored shards of `variables` to what the model works with."""

    def gather(shard: Array, stored: PartitionSpec, working: PartitionSpec) -> Array:
        axes, dimension = _storage(stored, working)
        return jax.lax.all_gather(shard, axes, axis=dimension, tiled=True) if axes else shard

    specs = stored_specs(variables, mesh), working_specs(variables, mesh)
    return lambda shards: jax.tree.map(gather, shards, *specs)


def reducer(variables: PyTree, mesh: AnyMesh) -> Callable[[PyTree], PyTree]:
    """For use on a shard: from each device's own gradients of `variables` to stored shards of their sum."""

    def reduce(gradient: Array, stored: PartitionSpec, working: PartitionSpec) -> Array:
        axes, dimension = _storage(stored, working)
        if axes:
            gradient = jax.lax.psum_scatter(gradient, axes, scatter_dimension=dimension, tiled=True)
        copies = tuple(
            axis for axis in row_axes(mesh) if axis not in axes_of(stored) and mesh.shape[axis] > 1
        )
        return jax.lax.psum(gradient, copies)

    specs = stored_specs(variables, mesh), working_specs(variables, mesh)
    return lambda gradients: jax.tree.map(reduce, gradients, *specs)


def shard_axes() -> tuple[str, ...]:
    """Our mesh's axes while tracing for one of its shards, and otherwise none."""
    return AXES if set(jax.sharding.get_abstract_mesh().manual_axes) == set(AXES) else ()


def _storage(stored: PartitionSpec, working: PartitionSpec) -> tuple[tuple[str, ...], int]:
    """The axes that split a variable only in storage, and the one dimension that they split."""
    split = {axis: dimension for axis, dimension in axes_of(stored).items() if axis not in axes_of(working)}
    return tuple(split), max(split.values(), default=0)
