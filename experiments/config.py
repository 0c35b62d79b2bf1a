"""An experiment's file: the runs to compare, what to measure on each, and what to plot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat

from jaxdna import presets
from jaxdna.config import Config
from jaxdna.models import architecture
from jaxdna_train.config import RunConfig
from jaxdna_train.overrides import parse_config, with_overrides

CONFIGS = Path(__file__).parent / "configs"
SEEDS = (0, 1, 2)
_SMALL = "-cpu"
"""After an experiment's name, it applies the changes in the file's `cpu` section."""


class Variant(Config):
    settings: dict[str, Any] = Field(default_factory=dict)
    """Changes to the recipe, as for `jaxdna pretrain --set`."""
    trained: bool = True
    """Otherwise it keeps its random weights, as a control."""
    skip: tuple[str, ...] = ()
    """Measures that are not taken."""


class Measure(Config):
    job: Literal["evaluate", "finetune", "probe", "score", "boundaries"]
    data: Any
    """A test set's name for `evaluate`, and otherwise paths within the data folder."""
    options: dict[str, Any] = Field(default_factory=dict)


class Panel(Config):
    title: str
    figure: str
    """A measure, then the keys within its result, joined by slashes."""
    label: str
    reference: float | str | None = None
    """A line to compare with: a number, or another figure."""
    along: str | None = None
    """The figure on the horizontal axis, where the variants are not just named. `*` stands for each row."""
    along_label: str = ""


class Experiment(Config):
    recipe: str
    """A pre-training config in `configs/recipes`."""
    flops: PositiveFloat
    """What each run may spend on pre-training, which sets its number of steps."""
    variants: dict[str, Variant]
    measures: dict[str, Measure]
    panels: tuple[Panel, ...]


def names() -> list[str]:
    return sorted(file.stem + scale for file in CONFIGS.glob("*.yaml") for scale in ("", _SMALL))


def read_experiment(name: str, overrides: Mapping[str, Any] | None = None) -> Experiment:
    """`name` may also be a file. An override that starts with `run.` changes every variant's run."""
    file = CONFIGS / f"{name.removesuffix(_SMALL)}.yaml" if name in names() else Path(name)
    sections = presets.read(file)
    smaller = sections.pop("cpu", {})
    sections = with_overrides(sections, smaller if name.endswith(_SMALL) else {})
    own = {key: value for key, value in (overrides or {}).items() if not key.startswith("run.")}
    of_runs = {key.removeprefix("run."): value for key, value in (overrides or {}).items() if key not in own}
    experiment = presets.validate(Experiment, with_overrides(sections, own), str(file))
    variants = {
        label: variant.model_copy(update={"settings": variant.settings | of_runs})
        for label, variant in experiment.variants.items()
    }
    return experiment.model_copy(update={"variants": variants})


def run_config(experiment: Experiment, variant: Variant, seed: int) -> RunConfig:
    """The variant's run, with as many steps as the budget pays for. Stages keep their proportions."""
    file = CONFIGS / "recipes" / f"{experiment.recipe}.yaml"
    sections = with_overrides(presets.read(file), {**variant.settings, "seed": seed})
    written = parse_config(sections, str(file))
    steps = round(written.steps * experiment.flops / training_flops(written))
    return parse_config(sections, str(file), steps=max(steps, len(written.plan)))


def training_flops(run: RunConfig, report: Mapping[str, float] | None = None) -> float:
    """Three times the useful forward FLOPs. With no `report`, LDARNet compresses as much as it aims to."""
    module = architecture(run.model.architecture)(run.model)
    return sum(
        3 * module.flops_per_base(stage.data.length, report or {}) * bases
        for stage, bases in zip(run.plan, training_bases(run), strict=True)
    )


def training_bases(run: RunConfig) -> list[int]:
    return [stage.optimizer.steps * stage.data.batch * stage.data.length for stage in run.plan]
