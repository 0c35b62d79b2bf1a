"""The training loop, for any `MaskedModel`."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import cast

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from jaxdna.checkpoints import save_model
from jaxdna.data.corpus import Corpus
from jaxdna.data.pipeline import training_batches
from jaxdna.parallel import host_rows, place_batch
from jaxdna.progress import ProgressBar
from jaxdna_train import hosts
from jaxdna_train.allocator import keeping_freed_memory
from jaxdna_train.checkpoints import Checkpoints, Position
from jaxdna_train.config import RunConfig, Stage
from jaxdna_train.held_out import HeldOut
from jaxdna_train.interrupts import StopVote, deferring_interrupts
from jaxdna_train.layout import Layout
from jaxdna_train.memory import explaining_exhaustion, require_room_for_step, step_bytes
from jaxdna_train.metrics_log import MetricsLog
from jaxdna_train.monitor import Monitor, describe
from jaxdna_train.objective import MASKED_BASES
from jaxdna_train.optimizer import learning_rates
from jaxdna_train.peak import peak_rate
from jaxdna_train.run_folder import RunFolder
from jaxdna_train.step import TrainState

logger = logging.getLogger(__name__)


def stage_start(config: RunConfig, index: int) -> Position:
    seed = int(np.random.SeedSequence([config.seed, index]).generate_state(1)[0]) // 2
    return Position(config.spans[index].start, config.plan[index].name, seed, windows=0)


def copy_to_lead(variables: PyTree) -> PyTree:
    """Whole NumPy arrays on the lead. Every host takes part, and a device holds one whole array at a time."""

    def copy(leaf: Array) -> np.ndarray | None:
        if not leaf.is_fully_addressable:
            whole = NamedSharding(cast(NamedSharding, leaf.sharding).mesh, PartitionSpec())
            leaf = jax.device_put(leaf, whole).block_until_ready()
        return jax.device_get(leaf) if hosts.is_lead() else None

    return jax.tree.map(copy, variables)


def export_model(config: RunConfig, folder: RunFolder, variables: PyTree, step: int) -> None:
    """Writes the run's model and, after a listed stage's last step, that stage's."""
    begun = [stage for stage, span in zip(config.plan, config.spans, strict=True) if span.start < step]
    lengths = [stage.data.length for stage in begun] + ([config.model.context] if config.init else [])
    model_config = config.model.model_copy(update={"context": max(lengths)})
    save_model(folder.model, model_config, variables)
    if config.stages and step == config.spans[len(begun) - 1].stop:
        save_model(folder.stages / begun[-1].name, model_config, variables)


@dataclasses.dataclass(frozen=True)
class Loop:
    """What the stages of one run share."""

    config: RunConfig
    folder: RunFolder
    checkpoints: Checkpoints
    log: MetricsLog | None
    layout: Layout
    progress: ProgressBar

    def run_stage(
        self, index: int, corpus: Corpus, start: Position, get_state: Callable[[], TrainState]
    ) -> TrainState:
        """Trains from `start` to the stage's end. `get_state` runs while the step compiles."""
        config, stage, span = self.config, self.config.plan[index], self.config.spans[index]
        module, mesh = self.layout.module(stage), self.layout.mesh
        _announce(stage, span, corpus, mesh.size)
        with explaining_exhaustion(stage, mesh), contextlib.ExitStack() as stack:
            train_step, held_out, state = self._prepare(stage, corpus, get_state)
            stack.enter_context(keeping_freed_memory(step_bytes(train_step)))
            rates = learning_rates(stage.optimizer)
            peak = peak_rate(stage.execution, jax.local_devices()[0].device_kind)
            # The CPU devices of one host are the same cores.
            peak_flops = peak.flops * (hosts.count() if jax.default_backend() == "cpu" else mesh.size)
            logger.info("MFU is a share of %.4g TFLOP/s (%s)", peak_flops / 1e12, peak.source)
            batches = stack.enter_context(self._batches(stage, corpus, start))
            batch = next(batches)
            vote = StopVote(mesh, stack.enter_context(deferring_interrupts()))
            name = stage.name if config.stages else "training"
            advance = stack.enter_context(self.progress(name, span.stop, start.step))
            monitor = Monitor(module, stage, self.log, peak_flops)

            for step in range(start.step + 1, span.stop + 1):
                rate = rates[step - 1 - span.start]
                vote.cast()
                state, metrics = train_step(state, batch, rate)
                batch = next(batches)
                monitor.add(step, float(rate), metrics)
                advance()
                self.checkpoints.raise_if_failed()

                last, stopping = step == span.stop, vote.carried()
                evaluate = held_out and (last or step % config.log.held_out_every == 0)
                write = evaluate or last or step == span.start + 1 or step % config.log.every == 0
                save = last or stopping or step % config.checkpoint.every == 0
                if write or save or monitor.overdue:
                    row = monitor.read()
                    advance(0, describe(row))
                    if write or row["skipped"]:
                        monitor.write(row, held_out(state.variables) if evaluate else {})
                if save:
                    windows = start.windows + (step - start.step) * stage.data.batch
                    self._save(state, dataclasses.replace(start, step=step, windows=windows))
                if stopping:
                    break
            self.checkpoints.wait()
        return state

    @contextlib.contextmanager
    def _batches(self, stage: Stage, corpus: Corpus, start: Position) -> Iterator[Iterator[dict[str, Array]]]:
        """Global batches on the mesh, of which this host reads only its own devices' rows."""
        module, mesh, size = self.layout.module(stage), self.layout.mesh, stage.data.batch
        shares = training_batches(
            corpus,
            module.tokenizer,
            module.masking,
            batch_size=size,
            seed=start.seed,
            position=start.windows,
            rows=host_rows(size, mesh),
        )
        with contextlib.closing(shares):
            yield (place_batch(share, mesh, MASKED_BASES.fillers(module), size) for share in shares)

    def _prepare(
        self, stage: Stage, corpus: Corpus, get_state: Callable[[], TrainState]
    ) -> tuple[jax.stages.Compiled, HeldOut, TrainState]:
        """Tracing holds Python's lock and compiling does not, so the three programs overlap."""
        began = time.perf_counter()
        logger.info("compiling")
        pool = ThreadPoolExecutor(3)
        state = pool.submit(lambda: jax.block_until_ready(get_state()))
        try:
            compiled = pool.submit(self.layout.lower_step(stage).compile)
            evaluation = pool.submit(HeldOut, self.layout, stage, corpus, self.config.log.held_out_bases)
            ready = state.result()
            with hosts.together():
                require_room_for_step(compiled.result(), ready, stage, self.layout.mesh)
            held_out = evaluation.result()
        finally:
            # After Ctrl-C, wait only for the job that may write to the folder: compiling can take minutes.
            pool.shutdown(wait=False)
            wait([state])
        logger.info(
            "ready in %.0f s; a step takes %.2f GiB on a device besides the weights and the optimiser",
            time.perf_counter() - began,
            step_bytes(compiled.result()) / 2**30,
        )
        if not held_out:
            logger.info("nothing is held out, so there are no held-out metrics")
        return compiled.result(), held_out, ready

    def _save(self, state: TrainState, position: Position) -> None:
        self.checkpoints.wait()
        variables = copy_to_lead(state.variables)
        self.checkpoints.save(
            state, position, then=lambda: export_model(self.config, self.folder, variables, position.step)
        )


def _announce(stage: Stage, span: range, corpus: Corpus, devices: int) -> None:
    data = stage.data
    logger.info(
        "stage %s: steps %d to %d, each of %d windows of %d bases (%d at once a device), in %s, backend %s",
        stage.name,
        span.start + 1,
        span.stop,
        data.batch,
        data.length,
        data.rows(devices),
        stage.execution.compute_dtype.name,
        stage.execution.backend,
    )
    slots = devices * data.rows(devices) * data.micro_batches(devices)
    if devices > 1 and slots > 1.1 * data.batch:
        logger.warning(
            "%d of a step's %d rows are padding; make data.batch a multiple of %d to use them",
            slots - data.batch,
            slots,
            devices * data.rows(devices),
        )
    for line in corpus.describe():
        logger.info("%s", line)
