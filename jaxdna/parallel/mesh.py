"""The mesh of devices, and its default shape."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree
from pydantic import PositiveInt

from jaxdna.config import Config
from jaxdna.errors import UserError
from jaxdna.parallel.rules import AXES, DATA, EXPERT, FSDP, expert_tensors

logger = logging.getLogger(__name__)

LARGE_MODEL = 30_000_000
"""From this many values, the default mesh splits the weights and the optimiser's state."""
LARGE_EXPERTS = 250_000_000
"""From this many values in routed experts, the memory that splitting them saves is worth the exchange."""
_LARGEST_HOST = 8


class MeshConfig(Config):
    """How many devices lie along each axis. The mesh never changes a result beyond rounding.

    With no axis given, the shape follows from the model's size. Otherwise the first axis left
    out takes the remaining devices.
    """

    data: PositiveInt | None = None
    """Copies of the weights and the optimiser's state."""
    fsdp: PositiveInt | None = None
    """Devices that store one copy between them."""
    expert: PositiveInt | None = None
    """Devices that split the routed experts between them, and exchange tokens."""


def make_mesh(
    config: MeshConfig | None = None, variables: PyTree = None, devices: Sequence[Any] | None = None
) -> Mesh:
    """A mesh of `devices`, which are those of all hosts by default. Of `variables` only shapes are read."""
    # Neighbours on the last axes, which talk the most, then share a host.
    ordered = sorted(jax.devices() if devices is None else devices, key=lambda d: (d.process_index, d.id))
    per_host = sum(device.process_index == ordered[0].process_index for device in ordered)
    given = (config or MeshConfig()).model_dump(exclude_none=True)
    sizes = _complete(given, len(ordered), per_host) if given else _default(variables, len(ordered), per_host)

    experts = _expert_count(variables)
    if experts % sizes[EXPERT]:
        shards = math.gcd(experts, sizes[EXPERT])
        sizes |= {FSDP: sizes[FSDP] * sizes[EXPERT] // shards, EXPERT: shards}
        logger.info(
            "%d experts split %d ways at most; mesh.fsdp takes the rest of mesh.expert", experts, shards
        )
    shape = [sizes[axis] for axis in AXES]
    return Mesh(np.array(ordered[: math.prod(shape)]).reshape(shape), AXES)


def local_mesh() -> Mesh:
    """For inference: this host's devices, each with its own copy of the weights."""
    return make_mesh(devices=jax.local_devices())


def describe_mesh(mesh: Mesh) -> str:
    return ", ".join(f"{axis} {size}" for axis, size in mesh.shape.items())


def _default(variables: PyTree, devices: int, per_host: int) -> dict[str, int]:
    """A large model is split within each host, where links are fast, and copied across hosts."""
    host = math.gcd(devices, per_host if per_host <= _LARGEST_HOST else _LARGEST_HOST)
    split = host if _values(variables) >= LARGE_MODEL else 1
    many_experts = _values(list(expert_tensors(variables).values())) >= LARGE_EXPERTS
    expert = math.gcd(_expert_count(variables), split) if many_experts else 1
    return {DATA: devices // split, FSDP: split // expert, EXPERT: expert}


def _complete(given: dict[str, int], devices: int, per_host: int) -> dict[str, int]:
    used, missing = math.prod(given.values()), [axis for axis in AXES if axis not in given]
    sizes = dict.fromkeys(AXES, 1) | given
    if missing and devices % used == 0:
        return sizes | {missing[0]: devices // used}
    if not missing and (used == devices or used < devices == per_host):
        if used < devices:
            logger.warning("the mesh uses %d of the %d devices", used, devices)
        return sizes
    settings = ", ".join(f"mesh.{axis}={size}" for axis, size in given.items())
    there = "there is 1 device" if devices == 1 else f"there are {devices} devices"
    raise UserError(
        f"the mesh ({settings}) takes {'a multiple of ' if missing else ''}{used} devices, and {there}; "
        f"make the axes multiply to {devices}, or leave them out to have them chosen"
    )


def _expert_count(variables: PyTree) -> int:
    """0, which every size divides, for a model without experts."""
    return math.gcd(*(leaf.shape[-3] for leaf in expert_tensors(variables).values()))


def _values(tree: PyTree) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))
