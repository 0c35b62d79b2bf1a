"""Pre-training from start to finish: settings in, a run's folder out."""

import contextlib
import functools
import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from flax import traverse_util

from jaxdna import presets
from jaxdna.checkpoints.variables import abstract_variables, random_variables
from jaxdna.data.corpus import Corpus, open_corpora
from jaxdna.errors import UserError
from jaxdna.model import Model
from jaxdna.models import architecture
from jaxdna_train.checkpoints import Checkpoints, Position
from jaxdna_train.config import RunConfig
from jaxdna_train.loop import Loop, export_model, stage_start
from jaxdna_train.memory import require_room_for_state
from jaxdna_train.metrics_log import MetricsLog, read_rows
from jaxdna_train.origin import Origin
from jaxdna_train.overrides import parse_config, with_overrides
from jaxdna_train.plot import plot_loss
from jaxdna_train.progress import ProgressBar, ReadingBar, no_progress_bar, no_reading_bar
from jaxdna_train.run_folder import RunFolder, write_json
from jaxdna_train.step import TrainState, new_state

PathLike = str | os.PathLike[str]

logger = logging.getLogger(__name__)


def pretrain(
    config: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    data: PathLike | Sequence[PathLike] = (),
    steps: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    init: PathLike | Model | None = None,
    progress: ProgressBar = no_progress_bar,
    reading_progress: ReadingBar = no_reading_bar,
) -> dict[str, Any]:
    """Trains a model in the folder `out`, or resumes the run that it holds, and returns its last metrics.

    `config` is a preset, a YAML file or the same sections as a mapping. `data`, `steps` and `init`
    are the command's options; `overrides` is `--set`, as in `{"optimizer.learning_rate": 1e-3}`.
    """
    folder = RunFolder(Path(out).expanduser())
    paths = [data] if isinstance(data, str | os.PathLike) else data
    run, origin = _read_config(config, folder, paths, steps, overrides or {}, init)
    folder.refuse_another_run(run)
    corpora = _open_data(run, reading_progress)
    fingerprints = {stage.name: corpus.fingerprint for stage, corpus in zip(run.plan, corpora, strict=True)}
    checkpoints = Checkpoints(folder.checkpoints, run.checkpoint.keep, [span.stop for span in run.spans])
    # A save in progress ends before the folder is let go.
    with folder.claim(run, fingerprints), contextlib.closing(checkpoints):
        position = checkpoints.newest_intact()
        only_model_left = position is None and folder.model.exists() and not checkpoints.any_set_aside()
        at_the_end = only_model_left or (position is not None and position.step == run.steps)
        if at_the_end and folder.result.exists() and folder.model.exists():
            logger.info("the run in %s has already finished", folder.path)
        elif only_model_left:
            raise UserError(
                f"{folder.path} holds a model but no checkpoint to resume; "
                f"go on from it with --init {folder.path} and a new --out"
            )
        else:
            _train(run, origin, folder, corpora, checkpoints, position, progress)
        return {"model": str(folder.model), **json.loads(folder.result.read_bytes())}


def _read_config(
    source: PathLike | Mapping[str, Any],
    folder: RunFolder,
    data: Sequence[PathLike],
    steps: int | None,
    overrides: Mapping[str, Any],
    init: PathLike | Model | None,
) -> tuple[RunConfig, Origin | None]:
    where = "the config" if isinstance(source, Mapping) else os.fspath(source)
    sections = with_overrides(source if isinstance(source, Mapping) else presets.read(source), overrides)
    init = sections.get("init") if init is None else init
    origin = None if init is None else Origin(init)
    if origin:
        record = folder.run_under_way()
        resuming = record is not None and record["config"]["init"] == origin.name
        model = record["config"]["model"] if record and resuming else origin.config().model_dump(mode="json")
        of_model = {key: value for key, value in overrides.items() if key.startswith("model.")}
        sections = with_overrides({**sections, "init": origin.name, "model": model}, of_model)
    return parse_config(sections, where, data, steps), origin


def _open_data(config: RunConfig, reading_progress: ReadingBar) -> list[Corpus]:
    try:
        with reading_progress("reading") as on_progress:
            return open_corpora([stage.data.for_corpus() for stage in config.plan], on_progress=on_progress)
    except UserError as error:
        if config.data.root is None and any(
            stage.data.sources != config.data.sources for stage in config.plan
        ):
            raise UserError(f"{error} (--data FOLDER says where the stages' relative paths start)") from None
        raise


def _train(
    config: RunConfig,
    origin: Origin | None,
    folder: RunFolder,
    corpora: Sequence[Corpus],
    checkpoints: Checkpoints,
    position: Position | None,
    progress: ProgressBar,
) -> None:
    module = architecture(config.model.architecture)(config.model)
    with_optimizer = jax.jit(functools.partial(new_state, module), donate_argnums=0)
    shapes = jax.eval_shape(with_optimizer, abstract_variables(config.model))
    parameters = sum(leaf.size for leaf in jax.tree.leaves(shapes.variables["params"]))
    _announce(config, parameters, position)
    require_room_for_state(shapes)
    checkpoints.require_space(shapes)
    done = position.step if position else 0

    def first_state() -> TrainState:
        if done:
            restored = checkpoints.restore(done, shapes)
            # A kill may have come between the checkpoint and the model that follows it.
            export_model(config, folder, restored.variables, done)
            return restored
        if origin:
            return with_optimizer(origin.take_variables(shapes.variables))
        return with_optimizer(random_variables(config.model, config.seed))

    folder.result.unlink(missing_ok=True)
    state: TrainState | None = None

    def current_state() -> TrainState:
        return state or first_state()

    with contextlib.closing(MetricsLog(folder.metrics, folder.tensorboard, done)) as log:
        loop = Loop(config, folder, checkpoints, log, shapes, progress)
        for index, span in enumerate(config.spans):
            if done < span.stop:
                start = position if position and done > span.start else stage_start(config, index)
                state = loop.run_stage(index, corpora[index], start, current_state)
    _conclude(config, folder, parameters, int(current_state().skipped))


def _announce(config: RunConfig, parameters: int, position: Position | None) -> None:
    devices = jax.local_devices()
    weights = f"the sizes and weights of {config.init}" if config.init else "random weights"
    logger.info(
        "%s with %s parameters on %s, from %s",
        config.model.architecture,
        f"{parameters:,}",
        devices[0].device_kind,
        f"the checkpoint of step {position.step}" if position else weights,
    )
    if len(devices) > 1:
        logger.warning("%d devices are visible, and training uses only the first", len(devices))


def _conclude(config: RunConfig, folder: RunFolder, parameters: int, skipped: int) -> None:
    rows = list(read_rows(folder.metrics))
    plot_loss(rows, folder.plot)
    last = rows[-1] if rows else {}
    metrics = {key: value for key, value in last.items() if key not in ("step", "stage", "skipped", "time")}
    totals = {"steps": config.steps, "skipped_steps": skipped, "parameters": parameters}
    write_json(folder.result, totals | traverse_util.unflatten_dict(metrics, sep="/"))
