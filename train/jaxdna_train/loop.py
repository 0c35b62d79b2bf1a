"""The training loop, for any `MaskedModel`."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import jax
import numpy as np
from jaxtyping import PyTree

from jaxdna.checkpoints import save_model
from jaxdna.data.corpus import Corpus
from jaxdna.data.pipeline import training_batches
from jaxdna.models import architecture
from jaxdna.models.base import MaskedModel
from jaxdna_train.allocator import keeping_freed_memory
from jaxdna_train.checkpoints import Checkpoints, Position
from jaxdna_train.config import RunConfig, Stage
from jaxdna_train.held_out import HeldOut
from jaxdna_train.interrupts import deferring_interrupts
from jaxdna_train.memory import explaining_exhaustion, require_room_for_step, step_bytes
from jaxdna_train.metrics_log import MetricsLog
from jaxdna_train.monitor import Monitor, describe
from jaxdna_train.optimizer import learning_rates
from jaxdna_train.peak import peak_rate
from jaxdna_train.progress import ProgressBar
from jaxdna_train.run_folder import RunFolder
from jaxdna_train.step import TrainState, make_step

logger = logging.getLogger(__name__)


def stage_start(config: RunConfig, index: int) -> Position:
    seed = int(np.random.SeedSequence([config.seed, index]).generate_state(1)[0]) // 2
    return Position(config.spans[index].start, config.plan[index].name, seed, windows=0)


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
    log: MetricsLog
    shapes: TrainState
    progress: ProgressBar

    def run_stage(
        self, index: int, corpus: Corpus, start: Position, get_state: Callable[[], TrainState]
    ) -> TrainState:
        """Trains from `start` to the stage's end. `get_state` runs while the step compiles."""
        config, stage, span = self.config, self.config.plan[index], self.config.spans[index]
        module = architecture(config.model.architecture)(config.model, stage.execution)
        _announce(stage, span, corpus)
        with explaining_exhaustion(stage), contextlib.ExitStack() as stack:
            train_step, held_out, state = self._prepare(module, stage, corpus, get_state)
            stack.enter_context(keeping_freed_memory(step_bytes(train_step)))
            rates = learning_rates(stage.optimizer)
            peak = peak_rate(stage.execution, jax.local_devices()[0].device_kind)
            logger.info("MFU is a share of %.3g TFLOP/s (%s)", peak.flops / 1e12, peak.source)
            batches = training_batches(
                corpus,
                module.tokenizer,
                module.masking,
                batch_size=stage.data.batch,
                seed=start.seed,
                position=start.windows,
            )
            stack.callback(batches.close)
            batch = jax.device_put(next(batches))
            interrupted = stack.enter_context(deferring_interrupts())
            name = stage.name if config.stages else "training"
            advance = stack.enter_context(self.progress(name, span.stop, start.step))
            monitor = Monitor(module, stage, self.log, peak.flops)

            for step in range(start.step + 1, span.stop + 1):
                rate = rates[step - 1 - span.start]
                state, metrics = train_step(state, batch, rate)
                batch = jax.device_put(next(batches))
                monitor.add(step, float(rate), metrics)
                advance()

                last, stopping = step == span.stop, interrupted()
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

    def _prepare(
        self, module: MaskedModel, stage: Stage, corpus: Corpus, get_state: Callable[[], TrainState]
    ) -> tuple[jax.stages.Compiled, HeldOut, TrainState]:
        """Tracing holds Python's lock and compiling does not, so the three programs overlap."""
        began = time.perf_counter()
        rows = jax.ShapeDtypeStruct((stage.data.batch, stage.data.length), np.int32)
        step = make_step(module, stage.optimizer, stage.data.micro_batches)
        logger.info("compiling")
        pool = ThreadPoolExecutor(3)
        state = pool.submit(lambda: jax.block_until_ready(get_state()))
        try:
            lowered = step.lower(self.shapes, {"ids": rows, "labels": rows}, np.float32(0))
            compiled = pool.submit(lowered.compile)
            bases = self.config.log.held_out_bases
            evaluation = pool.submit(HeldOut, module, self.shapes.variables, corpus, stage.data, bases)
            ready = state.result()
            require_room_for_step(compiled.result(), ready, stage)
            held_out = evaluation.result()
        finally:
            # After Ctrl-C, wait only for the job that may write to the folder: compiling can take minutes.
            pool.shutdown(wait=False)
            wait([state])
        logger.info(
            "ready in %.0f s; a step takes %.2f GiB besides the weights and the optimiser",
            time.perf_counter() - began,
            step_bytes(compiled.result()) / 2**30,
        )
        if not held_out:
            logger.info("nothing is held out, so there are no held-out metrics")
        return compiled.result(), held_out, ready

    def _save(self, state: TrainState, position: Position) -> None:
        self.checkpoints.wait()
        variables = jax.device_get(state.variables)
        self.checkpoints.save(
            state, position, then=lambda: export_model(self.config, self.folder, variables, position.step)
        )


def _announce(stage: Stage, span: range, corpus: Corpus) -> None:
    data = stage.data
    logger.info(
        "stage %s: steps %d to %d, each of %d windows of %d bases (%d at a time), in %s, backend %s",
        stage.name,
        span.start + 1,
        span.stop,
        data.batch,
        data.length,
        data.rows,
        stage.execution.compute_dtype.name,
        stage.execution.backend,
    )
    for line in corpus.describe():
        logger.info("%s", line)
