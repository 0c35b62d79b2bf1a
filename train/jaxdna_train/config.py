"""The settings of a pre-training run."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from jaxdna.config import Config
from jaxdna.layers.execution import Execution
from jaxdna.models import architecture
from jaxdna.models.base import ModelConfig

Fraction = Annotated[float, Field(ge=0, le=1)]
Beta = Annotated[float, Field(ge=0, lt=1)]


class SourceConfig(Config):
    """One part of the data mix. A bare string stands for its `path`."""

    path: str
    """A sequence file, folder, glob or prepared store."""
    weight: PositiveFloat | None = None
    """This source's share of the windows; without weights, shares follow size."""
    intervals: str | None = None
    """A BED file to which windows are restricted."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_path(cls, values: Any) -> Any:
        return {"path": values} if isinstance(values, str) else values


class DataConfig(Config):
    sources: tuple[SourceConfig, ...] = ()
    """Empty means the embedded E. coli genome."""
    root: str | None = None
    """The folder that relative paths start from, in place of the working directory."""
    length: PositiveInt | None = None
    """Bases in a window; the model's `context` by default."""
    batch: PositiveInt = 32
    """Windows in an optimiser step."""
    micro_batch: PositiveInt | None = None
    """The most windows on the device at once. It trades memory for speed and leaves the result alone."""
    held_out: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    """The share of each source that is kept from training."""

    @pydantic.field_validator("sources", mode="before")
    @classmethod
    def _from_one_source(cls, sources: Any) -> Any:
        return [sources] if isinstance(sources, str | dict) else sources


class OptimizerConfig(Config):
    """AdamW, its schedule and the number of updates."""

    steps: Annotated[int, Field(gt=0, le=10_000_000)] = 1000
    # AdamW moves a weight by about the rate, so these two bounds keep finite gradients' updates finite.
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 5e-4
    weight_decay: Fraction = 0.1
    schedule: Literal["cosine", "warmup-stable-decay"] = "cosine"
    warmup: Fraction = 0.1
    """The share of the steps over which the rate rises."""
    warmup_steps: NonNegativeInt | None = None
    """Takes the place of `warmup`."""
    decay: Fraction = 0.2
    """The share of the steps over which `warmup-stable-decay` falls."""
    floor: Fraction | None = None
    """The last step's rate over the peak: 0.1 for `cosine` and 0.05 for `warmup-stable-decay` by default."""
    betas: tuple[Beta, Beta] = (0.9, 0.95)
    epsilon: PositiveFloat = 1e-8
    clip: NonNegativeFloat = 1.0
    """The largest global norm of the gradients; 0 turns clipping off."""


class CheckpointConfig(Config):
    every: PositiveInt = 500
    keep: Annotated[int, Field(ge=2)] = 2
    """How many of the newest to keep, besides each stage's last. Two leave one to fall back on."""


class LogConfig(Config):
    every: PositiveInt = 10
    held_out_every: PositiveInt = 500
    held_out_bases: PositiveInt = 262_144
    """The most bases that one held-out evaluation reads, rounded up to whole windows."""


class Stage(Config):
    """A stretch of training with its own data mix, length and schedule."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$", max_length=64)]
    data: DataConfig = DataConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    execution: Execution = Execution()


STAGE_SECTIONS = ("data", "optimizer", "execution")


class RunConfig(Config):
    """A whole run. A listed stage inherits each key that it leaves out from the section of that name."""

    model: pydantic.SerializeAsAny[ModelConfig]
    init: str | None = None
    """A model to go on from, in place of random weights and of the `model` section."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    data: DataConfig = DataConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    execution: Execution = Execution()
    checkpoint: CheckpointConfig = CheckpointConfig()
    log: LogConfig = LogConfig()
    stages: tuple[Stage, ...] = ()

    @pydantic.field_validator("model", mode="before")
    @classmethod
    def _parse_as_its_architecture(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return architecture(str(values.get("architecture"))).config_type.model_validate(values)

    @pydantic.field_validator("stages")
    @classmethod
    def _inherit(cls, stages: tuple[Stage, ...], info: pydantic.ValidationInfo) -> tuple[Stage, ...]:
        if len({stage.name.lower() for stage in stages}) < len(stages):
            raise ValueError("two stages have the same name")

        def inherited(stage: Stage, section: str) -> Config:
            own = getattr(stage, section)
            given = {key: getattr(own, key) for key in own.model_fields_set}
            return info.data.get(section, own).model_copy(update=given)

        return tuple(
            stage.model_copy(update={section: inherited(stage, section) for section in STAGE_SECTIONS})
            for stage in stages
        )

    @property
    def plan(self) -> tuple[Stage, ...]:
        """The stages to run: those listed, or the one that the top-level sections describe."""
        whole = Stage(name="main", data=self.data, optimizer=self.optimizer, execution=self.execution)
        return self.stages or (whole,)

    @property
    def steps(self) -> int:
        return sum(stage.optimizer.steps for stage in self.plan)

    def length(self, stage: Stage) -> int:
        return stage.data.length or self.model.context
