"""Turning the steps' metrics into log rows, without making the device wait for the host."""

import logging
import math
import time
from collections.abc import Mapping

import jax

from jaxdna.errors import UserError
from jaxdna.models.base import MaskedModel
from jaxdna.tasks.masked_bases import masked_base_metrics
from jaxdna_train.config import Stage
from jaxdna_train.metrics_log import MetricsLog, Row
from jaxdna_train.step import StepMetrics

MOST_SKIPPED_IN_A_ROW = 25
_SECONDS_BETWEEN_LINES = 30

logger = logging.getLogger(__name__)


class Monitor:
    """Holds each step's metrics on the device until `read` fetches them together. Only the lead has a log."""

    def __init__(self, module: MaskedModel, stage: Stage, log: MetricsLog | None, peak_flops: float) -> None:
        self._module, self._stage, self._log, self._peak_flops = module, stage, log, peak_flops
        self._unread: list[tuple[int, float, StepMetrics]] = []
        self._last_line = -float("inf")
        self._restart_clock()

    @property
    def overdue(self) -> bool:
        """Whether the steps not yet read could hide a run that has diverged."""
        return len(self._unread) >= MOST_SKIPPED_IN_A_ROW

    def add(self, step: int, learning_rate: float, metrics: StepMetrics) -> None:
        self._unread.append((step, learning_rate, metrics))
        # The newest step keeps the device busy; a longer queue would only delay Ctrl-C and the progress bar.
        if len(self._unread) > 1:
            self._unread[-2][2].loss.block_until_ready()

    def read(self) -> Row:
        """Waits for the newest step and returns its row. Skipped steps before it are logged on the way."""
        unread, self._unread = self._unread, []
        counts = jax.device_get([(metrics.bases, metrics.skipped_in_a_row) for _, _, metrics in unread])
        self._bases += sum(int(bases) for bases, _ in counts)
        for entry, (_, in_a_row) in zip(unread, counts, strict=True):
            if in_a_row:
                self._log_skipped(self._row(*entry), int(in_a_row), write=entry is not unread[-1])
        return self._row(*unread[-1])

    def write(self, row: Row, held_out: Mapping[str, float]) -> None:
        if self._log:
            self._log.write({**row, **held_out})
        if held_out or time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            figures = f"{describe(row)}, MFU {row['mfu']:.1%}, accuracy {row['accuracy']:.3f}"
            logger.info("step %d: %s%s", row["step"], figures, _verdict(held_out))
        self._restart_clock()

    def _restart_clock(self) -> None:
        self._since, self._bases = time.perf_counter(), 0

    def _row(self, step: int, learning_rate: float, metrics: StepMetrics) -> Row:
        metrics = jax.device_get(metrics)
        report = {name: float(value) for name, value in metrics.report.items()}
        rate = self._bases / (time.perf_counter() - self._since)
        readable = all(map(math.isfinite, report.values()))
        flops = self._module.flops_per_base(self._stage.data.length, report) if readable else math.nan
        return {
            "step": step,
            "stage": self._stage.name,
            "loss": float(metrics.loss),
            **masked_base_metrics(metrics.sums),
            **report,
            "learning_rate": learning_rate,
            "gradient_norm": float(metrics.gradient_norm),
            "skipped": bool(metrics.skipped_in_a_row),
            "bases_per_second": rate,
            "mfu": 3 * flops * rate / self._peak_flops,
        }

    def _log_skipped(self, row: Row, in_a_row: int, write: bool) -> None:
        hopeless = in_a_row >= MOST_SKIPPED_IN_A_ROW
        if self._log and (write or hopeless):
            self._log.write(row)
        if hopeless:
            raise UserError(
                f"stopped at step {row['step']}: the last {in_a_row} steps had a non-finite loss or "
                "gradient, and none was applied; lower optimizer.learning_rate, or "
                "set execution.dtype=float32"
            )
        logger.warning("step %d has a non-finite loss or gradient; its update was skipped", row["step"])


def describe(row: Row) -> str:
    return f"loss {row['loss']:.4f}, {row['bases_per_second']:,.0f} bases/s"


def _verdict(held_out: Mapping[str, float]) -> str:
    if not held_out:
        return ""
    baselines = ", ".join(
        f"{key.removeprefix('baseline/').replace('_', ' ')} {value:.4f}"
        for key, value in held_out.items()
        if key.startswith("baseline/")
    )
    return f"; held-out cross-entropy {held_out['held_out/cross_entropy']:.4f} (baselines: {baselines})"
