"""The one table that says which mesh axes split what."""

import math
from collections.abc import Mapping
from typing import Any

import jax
from jax.sharding import AbstractMesh, Mesh, PartitionSpec
from jaxtyping import PyTree

AnyMesh = Mesh | AbstractMesh

DATA, FSDP, EXPERT = AXES = ("data", "fsdp", "expert")

RULES = {
    # Every device has rows of its own, so none repeats another's work.
    "rows": (DATA, FSDP, EXPERT),
    # Routed experts stay where they are, and tokens travel to them.
    "experts": (EXPERT,),
    # Any other dimension of a variable. It is split only in storage, and gathered once a step.
    "storage": (FSDP, EXPERT),
}

EXPERT_TENSORS = ("gate_up", "down")
"""A layer with parameters of both these names holds routed experts, along their dimension -3."""
SMALLEST_SPLIT = 1024
"""A variable with fewer values is copied to every device."""


def row_axes(mesh: AnyMesh) -> tuple[str, ...]:
    """The axes that split a batch. Those of a user's own mesh all do."""
    return RULES["rows"] if mesh.axis_names == AXES else tuple(mesh.axis_names)


def expert_shards(experts: int, mesh: AnyMesh) -> int:
    """Over how many devices so many experts are split: the whole `expert` axis, or one."""
    size = math.prod(mesh.shape[axis] for axis in _axes("experts", mesh))
    return 1 if experts % size else size


def expert_tensors(tree: PyTree) -> dict[jax.tree_util.KeyPath, Any]:
    """The routed experts' leaves by their path, in variables or in an optimiser's state."""
    leaves = dict(jax.tree.leaves_with_path(tree))
    keys = [jax.tree_util.DictKey(name) for name in EXPERT_TENSORS]
    return {
        path: leaf
        for path, leaf in leaves.items()
        if path and path[-1] in keys and all((*path[:-1], key) in leaves for key in keys)
    }


def stored_specs(tree: PyTree, mesh: AnyMesh) -> PyTree:
    """How each leaf of variables, gradients or an optimiser's state is split between steps."""

    def add_storage(leaf: Any, spec: PartitionSpec) -> PartitionSpec:
        if math.prod(leaf.shape) < SMALLEST_SPLIT:
            return spec
        free = tuple(axis for axis in _axes("storage", mesh) if axis not in axes_of(spec))
        for axes in (free[:count] for count in range(len(free), 0, -1)):
            # Along the first dimension that allows it, shards join with the least copying.
            for dimension, size in enumerate(leaf.shape):
                if spec[dimension] is None and size % math.prod(mesh.shape[axis] for axis in axes) == 0:
                    return PartitionSpec(*spec[:dimension], axes, *spec[dimension + 1 :])
        return spec

    return jax.tree.map(add_storage, tree, working_specs(tree, mesh))


def working_specs(tree: PyTree, mesh: AnyMesh) -> PyTree:
    """How each leaf is split while the model runs: only the experts are."""
    experts = expert_tensors(tree)

    def spec(path: jax.tree_util.KeyPath, leaf: Any) -> PartitionSpec:
        entries: list[Any] = [None] * len(leaf.shape)
        if path in experts and expert_shards(leaf.shape[-3], mesh) > 1:
            entries[-3] = _axes("experts", mesh)
        return PartitionSpec(*entries)

    return jax.tree.map_with_path(spec, tree)


def axes_of(spec: PartitionSpec) -> dict[str, int]:
    """The dimension that each mesh axis in `spec` splits."""
    return {axis: dimension for dimension, entry in enumerate(spec) for axis in jax.tree.leaves(entry)}


def _axes(rule: str, mesh: AnyMesh) -> tuple[str, ...]:
    sizes: Mapping[str, int] = mesh.shape if mesh.axis_names == AXES else {}
    return tuple(axis for axis in RULES[rule] if sizes.get(axis, 1) > 1)
