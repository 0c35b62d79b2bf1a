"""Conversion between our variables and a PyTorch state dict, in both directions from one table.

An entry says which views of our variables make up one of their tensors. Export reads those views,
and import writes to them.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jaxdna.checkpoints.variables import check_shapes, flatten, unflatten
from jaxdna.errors import UserError


def unchanged(array: np.ndarray) -> np.ndarray:
    return array


def transposed(array: np.ndarray) -> np.ndarray:
    """Our kernels are (in, out), and PyTorch's weights (out, in)."""
    return array.swapaxes(-1, -2)


@dataclasses.dataclass(frozen=True)
class Entry:
    """Their tensor is `concatenate([view(variable[index]) for variable in ours], axis).reshape(shape)`."""

    theirs: str | tuple[str, ...]
    """Several names are tied: each holds the same tensor."""
    ours: str | tuple[str, ...]
    """Paths such as `params/head/kernel`. Several are fused into their one tensor."""
    view: Callable[[np.ndarray], np.ndarray] = unchanged
    """Must return a NumPy view, not a copy."""
    index: tuple[Any, ...] = ()
    """Picks a layer, a direction or an expert from a stack, or slices a matrix that we fuse."""
    axis: int = 0
    shape: tuple[int, ...] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return (self.theirs,) if isinstance(self.theirs, str) else self.theirs

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.ours,) if isinstance(self.ours, str) else self.ours

    def views(self, leaves: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return [self.view(leaves[path][self.index]) for path in self.paths]

    def fused_shape(self, views: list[np.ndarray]) -> tuple[int, ...]:
        shape = list(views[0].shape)
        shape[self.axis] = sum(view.shape[self.axis] for view in views)
        return tuple(shape)


class NameTable:
    """`ours_only` lists the paths that PyTorch's model lacks; they are zero after an import."""

    def __init__(self, entries: Iterable[Entry], ours_only: Iterable[str] = ()) -> None:
        self.entries = tuple(entries)
        self.ours_only = frozenset(ours_only)

    def to_torch(self, variables: PyTree) -> dict[str, np.ndarray]:
        """The state dict, with a tied tensor under each of its names.

        Collections that `variables` lacks are left out, so `{"params": gradients}` converts too.
        """
        leaves = {path: np.asarray(leaf) for path, leaf in flatten(variables).items()}
        tensors: dict[str, np.ndarray] = {}
        for entry in self.entries:
            if entry.paths[0].partition("/")[0] in variables:
                fused = np.ascontiguousarray(np.concatenate(entry.views(leaves), entry.axis))
                tensors |= dict.fromkeys(entry.names, fused.reshape(entry.shape or fused.shape))
        return tensors

    def torch_shapes(self, abstract: PyTree) -> dict[str, jax.ShapeDtypeStruct]:
        """What `to_torch` would give, from the variables' shapes alone."""
        leaves = {path: _hollow(leaf.shape, leaf.dtype) for path, leaf in flatten(abstract).items()}
        unnamed = {path: leaf.size for path, leaf in leaves.items() if path not in self.ours_only}
        shapes: dict[str, jax.ShapeDtypeStruct] = {}
        for entry in self.entries:
            views = entry.views(leaves)
            fused = _hollow(entry.fused_shape(views), views[0].dtype)
            shape = fused.reshape(entry.shape or fused.shape).shape
            shapes |= dict.fromkeys(entry.names, jax.ShapeDtypeStruct(shape, fused.dtype))
            for path, view in zip(entry.paths, views, strict=True):
                unnamed[path] -= view.size
        if uncovered := [path for path, size in unnamed.items() if size]:
            raise LookupError(f"the table does not name each value of {uncovered} exactly once")
        return shapes

    def from_torch(self, tensors: Mapping[str, Any], abstract: PyTree, where: str) -> PyTree:
        """NumPy variables with the shapes and types of `abstract`.

        A tensor needs only `shape` and to convert with `np.asarray`, so it may be read on demand.
        `where` names the checkpoint in errors.
        """
        check_shapes(tensors, self.torch_shapes(abstract), where)
        leaves = {path: np.zeros(leaf.shape, leaf.dtype) for path, leaf in flatten(abstract).items()}
        for entry in self.entries:
            first, *others = entry.names
            tensor = np.asarray(tensors[first])
            for name in others:
                if not np.array_equal(tensor, np.asarray(tensors[name]), equal_nan=True):
                    raise UserError(f"{where}: {name} differs from {first}, but this model ties the two")
            views = entry.views(leaves)
            ends = np.cumsum([view.shape[entry.axis] for view in views])
            parts = np.split(tensor.reshape(entry.fused_shape(views)), ends[:-1], entry.axis)
            for path, view, part in zip(entry.paths, views, parts, strict=True):
                if not np.may_share_memory(view, leaves[path]):
                    raise TypeError(f"the entry for {first} copies {path} instead of viewing it")
                view[...] = part
        return unflatten(leaves)


def feed_forward(theirs: str, ours: str, index: tuple[int]) -> Iterator[Entry]:
    for name in ("gate", "up", "down"):
        yield Entry(f"{theirs}.{name}_proj.weight", f"{ours}/{name}/kernel", transposed, index)


def self_attention(theirs: str, ours: str, index: tuple[int]) -> Iterator[Entry]:
    fused = tuple(f"{ours}/{name}/kernel" for name in ("query", "key", "value"))
    yield Entry(f"{theirs}.Wqkv.weight", fused, transposed, index)
    yield Entry(f"{theirs}.out_proj.weight", f"{ours}/output/kernel", transposed, index)


def _hollow(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return np.broadcast_to(np.zeros((), dtype), shape)
