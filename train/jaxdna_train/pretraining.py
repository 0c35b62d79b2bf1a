"""Pre-training from start to finish: settings in, a run's folder out."""

import contextlib
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from flax import traverse_util

from jaxdna import presets
from jaxdna.checkpoints.variables import random_variables
from jaxdna.data.corpus import Corpus, open_corpora
from jaxdna.errors import UserError
from jaxdna.model import Model
from jaxdna.models import architecture
from jaxdna.parallel import describe_mesh
from jaxdna.progress import ProgressBar, ReadingBar, no_progress_bar, no_reading_bar
from jaxdna_train import hosts
from jaxdna_train.checkpoints import Checkpoints, Position, lack_of_space
from jaxdna_train.config import RunConfig
from jaxdna_train.layout import Layout
from jaxdna_train.loop import Loop, copy_to_lead, export_model, stage_start
from jaxdna_train.memory import require_room_for_state
from jaxdna_train.metrics_log import MetricsLog, read_rows
from jaxdna_train.origin import Origin
from jaxdna_train.overrides import parse_config, with_model, with_overrides
from jaxdna_train.plot import plot_loss
from jaxdna_train.run_folder import RunFolder, common_settings, write_json
from jaxdna_train.step import TrainState, new_state
from jaxdna_train.text_log import only_the_lead_logging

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
    It uses every device, and after `connect` those of every host, each of which makes the same call.
    """
    folder = RunFolder(Path(out).expanduser())
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if not hosts.is_lead():
        progress, reading_progress = no_progress_bar, no_reading_bar
    with only_the_lead_logging(), _explaining_a_full_disk(folder), contextlib.ExitStack() as stack:
        run, origin = _read_config(config, folder, paths, steps, overrides or {}, init)
        hosts.require_same({"settings": common_settings(run), "devices": jax.local_device_count()})
        hosts.from_lead(lambda: folder.refuse_another_run(run))
        corpora = hosts.lead_first(lambda: _open_data(run, reading_progress))
        fingerprints = {stage.name: data.fingerprint for stage, data in zip(run.plan, corpora, strict=True)}
        hosts.require_same({"data": fingerprints})
        stack.enter_context(folder.claim(run, fingerprints))
        checkpoints = Checkpoints(folder.checkpoints, run.checkpoint.keep, [span.stop for span in run.spans])
        # A save in progress ends before the folder is let go.
        stack.callback(checkpoints.close)
        position = checkpoints.newest_intact()
        if hosts.from_lead(lambda: _has_finished(run, folder, checkpoints, position)):
            logger.info("the run in %s has already finished", folder.path)
        else:
            _train(run, origin, folder, corpora, checkpoints, position, progress)
        return {"model": str(folder.model), **hosts.from_lead(lambda: json.loads(folder.result.read_bytes()))}


@contextlib.contextmanager
def _explaining_a_full_disk(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not (cause := lack_of_space(error)):
            raise
        raise UserError(
            f"cannot write in {folder.path}: {cause}; its checkpoints are intact, "
            "so free some space and run the same command again"
        ) from None


def _has_finished(
    config: RunConfig, folder: RunFolder, checkpoints: Checkpoints, position: Position | None
) -> bool:
    only_model_left = position is None and folder.model.exists() and not checkpoints.any_set_aside()
    at_the_end = only_model_left or (position is not None and position.step == config.steps)
    if at_the_end and folder.result.exists() and folder.model.exists():
        return True
    if only_model_left:
        raise UserError(
            f"{folder.path} holds a model but no checkpoint to resume; "
            f"go on from it with --init {folder.path} and a new --out"
        )
    return False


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
        record = hosts.from_lead(folder.run_under_way)
        resuming = record is not None and record["config"]["init"] == origin.name
        model = record["config"]["model"] if record and resuming else origin.config().model_dump(mode="json")
        sections = with_model({**sections, "init": origin.name}, model, overrides)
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
    layout = Layout.of(config)
    _announce(config, layout, position)
    with hosts.together():
        require_room_for_state(layout.shapes, layout.mesh)
        checkpoints.require_space(layout.shapes)
    done = position.step if position else 0

    def first_state() -> TrainState:
        if done:
            restored = checkpoints.restore(done, layout.shapes)
            # A kill may have come between the checkpoint and the model that follows it.
            variables = copy_to_lead(restored.variables)
            if hosts.is_lead():
                export_model(config, folder, variables, done)
            return restored
        if origin:
            return new_state(module, origin.take_variables(layout.shapes.variables), mesh=layout.mesh)
        return new_state(module, random_variables(config.model, config.seed, layout.mesh), mesh=layout.mesh)

    state: TrainState | None = None

    def current_state() -> TrainState:
        return state or first_state()

    with contextlib.ExitStack() as stack:
        log = None
        if hosts.is_lead():
            folder.result.unlink(missing_ok=True)
            log = stack.enter_context(
                contextlib.closing(MetricsLog(folder.metrics, folder.tensorboard, done))
            )
        loop = Loop(config, folder, checkpoints, log, layout, progress)
        for index, span in enumerate(config.spans):
            if done < span.stop:
                start = position if position and done > span.start else stage_start(config, index)
                state = loop.run_stage(index, corpora[index], start, current_state)
    skipped = int(current_state().skipped)
    hosts.from_lead(lambda: _conclude(config, folder, layout.parameters, skipped))


def _announce(config: RunConfig, layout: Layout, position: Position | None) -> None:
    weights = f"the sizes and weights of {config.init}" if config.init else "random weights"
    logger.info(
        "%s with %s parameters on %s, from %s",
        config.model.architecture,
        f"{layout.parameters:,}",
        jax.local_devices()[0].device_kind,
        f"the checkpoint of step {position.step}" if position else weights,
    )
    if layout.mesh.size > 1:
        where = f" on {hosts.count()} hosts" if hosts.count() > 1 else ""
        logger.info("%d devices%s, as a mesh of %s", layout.mesh.size, where, describe_mesh(layout.mesh))


def _conclude(config: RunConfig, folder: RunFolder, parameters: int, skipped: int) -> None:
    rows = list(read_rows(folder.metrics))
    plot_loss(rows, folder.plot)
    last = rows[-1] if rows else {}
    metrics = {key: value for key, value in last.items() if key not in ("step", "stage", "skipped", "time")}
    totals = {"steps": config.steps, "skipped_steps": skipped, "parameters": parameters}
    write_json(folder.result, totals | traverse_util.unflatten_dict(metrics, sep="/"))
