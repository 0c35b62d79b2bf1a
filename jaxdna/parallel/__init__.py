"""Running on many devices: the mesh, where each array lives, and programs that run on each shard."""

from jaxdna.parallel.mesh import MeshConfig, describe_mesh, local_mesh, make_mesh
from jaxdna.parallel.placement import (
    batch_sharding,
    create_sharded,
    host_rows,
    padded_rows,
    place,
    place_batch,
    shardings,
    with_shardings,
)
from jaxdna.parallel.shards import map_rows, sum_rows

__all__ = [
    "MeshConfig",
    "batch_sharding",
    "create_sharded",
    "describe_mesh",
    "host_rows",
    "local_mesh",
    "make_mesh",
    "map_rows",
    "padded_rows",
    "place",
    "place_batch",
    "shardings",
    "sum_rows",
    "with_shardings",
]
