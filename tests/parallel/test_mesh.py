"""The mesh's shape and the sharding rules, for clusters that this machine need not have."""

import dataclasses
import functools
import math

import jax
import pytest
from jax import P

from jaxdna import presets
from jaxdna.checkpoints.variables import abstract_variables
from jaxdna.errors import UserError
from jaxdna.parallel import MeshConfig, host_rows, make_mesh, shardings


@dataclasses.dataclass(frozen=True)
class Device:
    id: int
    process_index: int
    platform = "cpu"
    device_kind = "stand-in"


def cluster(devices, per_host=8):
    return [Device(number, number // per_host) for number in range(devices)]


@functools.cache
def shapes_of(preset):
    return abstract_variables(presets.model_config(presets.read(preset)["model"], preset))


def shape(mesh):
    return tuple(mesh.shape.values())


@pytest.mark.parametrize(
    ("preset", "devices", "per_host", "expected"),
    [
        ("hybridmoe-1.2b", 1, 8, (1, 1, 1)),
        ("hybridmoe-1.2b", 16, 8, (2, 2, 4)),
        ("hybridmoe-1.2b", 16, 4, (4, 1, 4)),
        ("hybridmoe-1.2b", 256, 8, (32, 2, 4)),
        ("hybridmoe-1.2b", 6, 6, (1, 1, 6)),
        ("hybridmoe-1.2b", 5, 5, (1, 5, 1)),
        ("trinity-1b", 16, 8, (2, 8, 1)),
        ("trinity-tiny", 16, 8, (16, 1, 1)),
    ],
)
def test_the_default_mesh(preset, devices, per_host, expected):
    assert shape(make_mesh(None, shapes_of(preset), cluster(devices, per_host))) == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"fsdp": 4}, (4, 4, 1)),
        ({"data": 2}, (2, 8, 1)),
        ({"data": 2, "fsdp": 2}, (2, 2, 4)),
        ({"expert": 8}, (2, 2, 4)),
        ({"expert": 16}, (1, 4, 4)),
    ],
)
def test_the_first_axis_left_out_takes_the_rest_and_twelve_experts_split_evenly(given, expected):
    assert shape(make_mesh(MeshConfig(**given), shapes_of("hybridmoe-1.2b"), cluster(16))) == expected


@pytest.mark.parametrize("given", [{"fsdp": 3}, {"data": 32}, {"data": 2, "fsdp": 2, "expert": 2}])
def test_a_mesh_that_does_not_fit_the_cluster_is_refused(given):
    with pytest.raises(UserError, match=r"mesh\.\w+=\d.* there are 16 devices; make the axes multiply to 16"):
        make_mesh(MeshConfig(**given), None, cluster(16))


def test_a_hosts_devices_are_neighbours_and_its_rows_are_contiguous(monkeypatch):
    interleaved = [Device(number, number % 4) for number in range(8)]
    mesh = make_mesh(MeshConfig(fsdp=2), None, interleaved)
    assert [{device.process_index for device in row.flat} for row in mesh.devices] == [{0}, {1}, {2}, {3}]
    shares = []
    for host in range(4):
        monkeypatch.setattr(jax, "process_index", lambda host=host: host)
        shares.append(list(host_rows(9, mesh)))
    assert shares == [[0, 1, 2, 3], [4, 5, 6, 7], [8], []]


def test_experts_are_split_by_expert_and_everything_large_is_stored_in_shards():
    shapes = shapes_of("hybridmoe-1.2b")
    placed = shardings(shapes, make_mesh(None, shapes, cluster(16)).abstract_mesh)
    experts = placed["params"]["sparse"]["experts"]
    assert experts["gate_up"].spec == experts["down"].spec == P(None, "expert", "fsdp", None)
    assert experts["shared"]["down"]["kernel"].spec == P(None, ("fsdp", "expert"), None)
    assert placed["router"]["sparse"]["experts"]["bias"].spec == P(None, None)


@pytest.mark.slow
@pytest.mark.parametrize("preset", presets.names())
def test_every_default_mesh_splits_every_preset_evenly(preset):
    shapes = shapes_of(preset)
    whole = sum(leaf.size for leaf in jax.tree.leaves(shapes))
    for devices, per_host in [*((n, n) for n in range(1, 9)), (12, 4), (12, 6), (16, 8), (24, 8), (256, 8)]:
        mesh = make_mesh(None, shapes, cluster(devices, per_host)).abstract_mesh
        # `shard_shape` refuses a dimension that the devices cannot share.
        shards = jax.tree.map(
            lambda x, own: math.prod(own.shard_shape(x.shape)), shapes, shardings(shapes, mesh)
        )
        assert mesh.size == devices
        if per_host in (2, 4, 8):
            assert sum(jax.tree.leaves(shards)) < 1.01 * whole * mesh.shape["data"] / devices
