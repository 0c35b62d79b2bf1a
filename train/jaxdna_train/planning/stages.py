"""Each stage's step, compiled for the cluster: what it holds, what it sends, and how long it might take."""

import collections
import dataclasses
import logging
import re
import time
from collections.abc import Iterable
from typing import Any

import jax

from jaxdna_kernels.backends import assume_gpu
from jaxdna_train.config import RunConfig, Stage
from jaxdna_train.layout import Layout
from jaxdna_train.memory import shard_bytes, step_bytes
from jaxdna_train.peak import peak_rate
from jaxdna_train.planning.cluster import Cluster
from jaxdna_train.planning.collectives import Collective, find_collectives

ASSUMED_ARITHMETIC_SHARES = {"trinity": 0.45, "hybridmoe": 0.35, "ldarnet": 0.1}
"""Of the data sheet's rate, for a large model. Scans are bound by memory, and so reach far less."""
_OTHER_ARCHITECTURES_SHARE = 0.3
ASSUMED_LINK_SHARE = 0.7

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class CompiledStage:
    stage: Stage
    layout: Layout
    cluster: Cluster
    step_bytes: int
    collectives: list[Collective]
    kernel_calls: int
    """The places in the program that launch a Triton or Pallas kernel of ours."""
    compile_seconds: float

    @property
    def state_bytes(self) -> int:
        return shard_bytes(self.layout.shapes)

    @property
    def bytes_per_device(self) -> int:
        return self.state_bytes + self.step_bytes

    @property
    def fits(self) -> bool:
        return self.bytes_per_device <= self.cluster.usable_bytes

    @property
    def rows(self) -> int:
        return self.stage.data.rows(self.layout.mesh.size)

    @property
    def flops(self) -> float:
        """The useful ones of a step, over all devices."""
        data = self.stage.data
        return 3 * self.layout.module(self.stage).flops_per_base(data.length, {}) * data.batch * data.length

    def summary(self) -> dict[str, Any]:
        data, mesh = self.stage.data, self.layout.mesh
        arithmetic, traffic = self._arithmetic_seconds(), self._traffic_seconds()
        return {
            "name": self.stage.name,
            "mesh": dict(mesh.shape),
            "length": data.length,
            "batch": data.batch,
            "micro_batch": self.rows,
            "micro_batches": data.micro_batches(mesh.size),
            "remat": self.stage.execution.remat,
            "state_bytes": self.state_bytes,
            "step_bytes": self.step_bytes,
            "bytes_per_device": self.bytes_per_device,
            "fits": self.fits,
            "flops_per_step": self.flops,
            "collectives": _by_kind(each for each in self.collectives if not each.depends_on_data),
            "overflow_collectives": _by_kind(each for each in self.collectives if each.depends_on_data),
            "steps": self.stage.optimizer.steps,
            "estimate": {
                "seconds_per_step": arithmetic + traffic,
                "traffic_seconds_per_step": traffic,
                "assumed_arithmetic_share": self._arithmetic_share,
                "assumed_link_share": ASSUMED_LINK_SHARE,
            },
            "kernel_calls": self.kernel_calls,
            "compile_seconds": self.compile_seconds,
        }

    @property
    def _arithmetic_share(self) -> float:
        return ASSUMED_ARITHMETIC_SHARES.get(self.layout.model.architecture, _OTHER_ARCHITECTURES_SHARE)

    def _arithmetic_seconds(self) -> float:
        data, execution, gpu = self.stage.data, self.stage.execution, self.cluster.card.gpu
        with assume_gpu(gpu):
            peak = peak_rate(execution, gpu.kind).flops
        # Rows of padding take their time too, and recomputing adds a fourth pass to the three.
        own_share = self.rows * data.micro_batches(self.layout.mesh.size) / data.batch
        return self.flops * own_share * (4 / 3 if execution.remat else 1) / (self._arithmetic_share * peak)

    def _traffic_seconds(self) -> float:
        """As if none of it were hidden behind arithmetic."""
        card, hosts = self.cluster.card, [device.process_index for device in self.layout.mesh.devices.flat]
        seconds = [
            each.bytes_sent * max(1 / card.nvlink_rate, each.share_between_hosts(hosts) / card.network_rate)
            for each in self.collectives
            if not each.depends_on_data
        ]
        return sum(seconds) / ASSUMED_LINK_SHARE


def compile_stage(config: RunConfig, index: int, cluster: Cluster) -> CompiledStage:
    stage, layout = config.plan[index], Layout.of(config, cluster.devices())
    logger.info(
        "compiling stage %s with micro_batch %d%s",
        stage.name,
        stage.data.rows(layout.mesh.size),
        " and remat" * bool(stage.execution.remat),
    )
    began = time.perf_counter()
    with assume_gpu(cluster.card.gpu), jax.sharding.use_abstract_mesh(layout.mesh.abstract_mesh):
        lowered = layout.lower_step(stage)
    step = lowered.compile()
    seconds = time.perf_counter() - began
    hlo = step.as_text() or ""
    kernel_calls = len(re.findall(r'custom_call_target="[^"]*(?:triton_kernel_call|mosaic_gpu)', hlo))
    collectives = find_collectives(hlo, layout.mesh.size)
    return CompiledStage(stage, layout, cluster, step_bytes(step), collectives, kernel_calls, seconds)


def _by_kind(collectives: Iterable[Collective]) -> dict[str, dict[str, int]]:
    totals: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for each in collectives:
        totals[each.kind].update(count=each.runs, bytes_sent=round(each.bytes_sent))
    return {kind: dict(totals[kind]) for kind in sorted(totals)}
