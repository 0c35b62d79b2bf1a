"""The settings of a pre-training run."""

import glob
import itertools
import math
from pathlib import Path
from typing import Annotated, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from jaxdna.config import Config
from jaxdna.data.config import DataConfig
from jaxdna.layers.execution import Execution
from jaxdna.models.base import ModelConfig
from jaxdna.parallel import MeshConfig

Fraction = Annotated[float, Field(ge=0, le=1)]
Beta = Annotated[float, Field(ge=0, lt=1)]


class BatchedDataConfig(DataConfig):
    """What to read, and how much of it a step takes. `length` defaults to the model's `context`."""

    root: str | None = None
    """The folder that relative paths start from, in place of the working directory."""
    batch: Annotated[int, Field(gt=0, le=1_000_000)] = 32
    """Windows in an optimiser step, over all devices."""
    micro_batch: PositiveInt | None = None
    """The most windows on each device at once. It trades speed for memory and leaves the result alone."""

    def micro_batches(self, devices: int) -> int:
        return math.ceil(self.batch / (devices * (self.micro_batch or self.batch)))

    def rows(self, devices: int) -> int:
        """Windows on each device at once, with the batch shared evenly among devices and micro-batches."""
        return math.ceil(self.batch / (devices * self.micro_batches(devices)))

    def for_corpus(self) -> DataConfig:
        sources = tuple(
            source.model_copy(
                update={"path": self._rooted(source.path), "bed": source.bed and self._rooted(source.bed)}
            )
            for source in self.sources
        )
        values = self.model_dump(include=set(DataConfig.model_fields))
        return DataConfig.model_validate({**values, "sources": sources})

    def _rooted(self, path: str) -> str:
        if self.root is None:
            return path
        root = str(Path(self.root).expanduser())
        return str(Path(glob.escape(root) if glob.has_magic(path) else root, Path(path).expanduser()))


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
    data: BatchedDataConfig = BatchedDataConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    execution: Execution = Execution()


STAGE_SECTIONS = ("data", "optimizer", "execution")


class RunConfig(Config):
    """A whole run. A listed stage inherits each key that it leaves out from the section of that name."""

    model: pydantic.SerializeAsAny[ModelConfig]
    init: str | None = None
    """A model to go on from, in place of random weights and of the `model` section."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    data: BatchedDataConfig = Field(default=BatchedDataConfig(), validate_default=True)
    optimizer: OptimizerConfig = OptimizerConfig()
    execution: Execution = Execution()
    mesh: MeshConfig = MeshConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    log: LogConfig = LogConfig()
    stages: tuple[Stage, ...] = ()

    @pydantic.field_validator("data")
    @classmethod
    def _default_length(cls, data: BatchedDataConfig, info: pydantic.ValidationInfo) -> BatchedDataConfig:
        if "length" in data.model_fields_set or "model" not in info.data:
            return data
        return data.model_copy(update={"length": info.data["model"].context})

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

    @property
    def spans(self) -> list[range]:
        """The updates of each stage, counted from 0 over the whole run."""
        ends = list(itertools.accumulate(stage.optimizer.steps for stage in self.plan))
        return [range(start, end) for start, end in itertools.pairwise([0, *ends])]
