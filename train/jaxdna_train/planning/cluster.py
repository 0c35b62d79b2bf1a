"""The cards that a run can be planned for, and devices of theirs that compile but cannot run."""

import dataclasses
import importlib.util
import os
import re

import jax
from jax.experimental import topologies

from jaxdna.errors import UserError
from jaxdna_kernels.backends import Gpu

GPUS_PER_HOST = 8
_MOST_GPUS = 4096
_NEEDED = ("triton", "jax_triton")
_INSTALL = (
    "plan needs XLA's GPU compiler and Triton, though no GPU or CUDA toolkit; "
    "on Linux, install them with jaxdna's `plan` extra (pip install '.[plan]' in its checkout)"
)
_CHIPS = {
    80: "cuda_compute_capability { major: 8 } core_count: 108 fpus_per_core: 64 clock_rate_ghz: 1.41 "
    "shared_memory_per_core: 167936 shared_memory_per_block_optin: 166912 l2_cache_size: 41943040",
    90: "cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES } core_count: 132 "
    "fpus_per_core: 128 clock_rate_ghz: 1.98 shared_memory_per_core: 233472 "
    "shared_memory_per_block_optin: 232448 l2_cache_size: 52428800",
}


@dataclasses.dataclass(frozen=True)
class Card:
    """An SXM card in a host like NVIDIA's DGX. Rates are in bytes a second, in one direction."""

    gpu: Gpu
    memory_gib: float
    """What CUDA offers, which is a little less than the name says."""
    memory_rate: float
    nvlink_rate: float
    network_rate: float
    """Of the InfiniBand adapter that each card has to itself."""


CARDS = {
    "a100": Card(Gpu("NVIDIA A100-SXM4-80GB", 80), 79.1, 2039e9, 300e9, 25e9),
    "a100-40gb": Card(Gpu("NVIDIA A100-SXM4-40GB", 80), 39.3, 1555e9, 300e9, 25e9),
    "h100": Card(Gpu("NVIDIA H100 80GB HBM3", 90), 79.1, 3350e9, 450e9, 50e9),
    "h200": Card(Gpu("NVIDIA H200", 90), 139.7, 4800e9, 450e9, 50e9),
}
_ALIASES = {"a100-80gb": "a100", "a100-80": "a100", "a100-40": "a100-40gb", "h100-80gb": "h100"}


@dataclasses.dataclass(frozen=True)
class Cluster:
    count: int
    card: Card

    @classmethod
    def parse(cls, text: str) -> "Cluster":
        match = re.fullmatch(r"(?:(\d{1,9})\s*x\s*)?(.+)", text.strip().lower())
        name = match and _ALIASES.get(match[2], match[2])
        if not match or name not in CARDS:
            raise UserError(
                f"--devices {text}: write a count and a card, as in 16xa100; the cards are {', '.join(CARDS)}"
            )
        count = int(match[1] or 1)
        if not 0 < count <= _MOST_GPUS or (count > GPUS_PER_HOST and count % GPUS_PER_HOST):
            raise UserError(
                f"--devices {text}: a host has up to {GPUS_PER_HOST} cards, so give 1 to {GPUS_PER_HOST}, "
                f"or a multiple of {GPUS_PER_HOST} up to {_MOST_GPUS:,}"
            )
        return cls(count, CARDS[name])

    @property
    def usable_bytes(self) -> int:
        """The share of a card that JAX takes: three quarters, unless its variable says otherwise."""
        share = os.environ.get("XLA_CLIENT_MEM_FRACTION") or os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION")
        return int(float(share or 0.75) * self.card.memory_gib * 2**30)

    def devices(self) -> list[jax.Device]:
        """Needs `JAX_PLATFORMS=cpu`, without which the CUDA plugin withdraws when it finds no GPU."""
        if not all(map(importlib.util.find_spec, _NEEDED)):
            raise UserError(_INSTALL)
        per_host = min(self.count, GPUS_PER_HOST)
        try:
            return topologies.get_topology_desc(
                platform="cuda",
                target_config=self._target(),
                topology=f"1x{self.count // per_host}x{per_host}",
            ).devices
        except NotImplementedError:
            raise UserError(_INSTALL) from None

    def _target(self) -> str:
        """XLA's `GpuTargetConfigProto`, as text."""
        card = self.card
        return f"""
            gpu_device_info {{
                {_CHIPS[card.gpu.compute_capability]}
                device_memory_size: {int(card.memory_gib * 2**30)} memory_bandwidth: {int(card.memory_rate)}
                threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
                shared_memory_per_block: 49152
                registers_per_core_limit: 65536 registers_per_block_limit: 65536
                block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
            }}
            platform_name: "CUDA" device_description_str: "{card.gpu.kind}"
            dnn_version_info {{ major: 9 minor: 14 }} runtime_version {{ major: 13 minor: 0 patch: 0 }}
        """
