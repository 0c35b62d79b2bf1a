"""The settings of fine-tuning, and the named recipes."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from jaxdna import presets
from jaxdna.config import Config
from jaxdna.errors import UserError
from jaxdna.models.head import Pool
from jaxdna.parallel import MeshConfig
from jaxdna_train.config import Beta, Fraction
from jaxdna_train.overrides import with_overrides

Steps = Annotated[int, Field(gt=0, le=10_000_000)]

_TINY_MODEL = 250_000
_UNROLLED_MODEL = 1_000_000


class FinetuneConfig(Config):
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    seeds: Annotated[int, Field(gt=0, le=1000)] = 1
    """How many runs, with `seed`, `seed + 1`, ..."""
    folds: Annotated[int, Field(gt=0, le=1000)] = 1

    batch: Annotated[int, Field(gt=0, le=1_000_000)] = 64
    epochs: Annotated[float, Field(gt=0, le=10_000)] | None = None
    """Exactly so many passes over the training split, unless the run stops early."""
    steps: Steps | None = None
    """Takes the place of `epochs`."""
    budget_epochs: PositiveFloat | None = None
    """By default 30, or 10 for a model so small that it stops improving sooner."""
    min_steps: Steps = 200
    max_steps: Steps = 3000
    """With neither `epochs` nor `steps`, a run takes `budget_epochs`, held between these two.

    The cap gives way where it would allow fewer than two epochs.
    """

    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """By default it falls with the model's size."""
    head_rate: PositiveFloat = 5.0
    """The head's learning rate over the model's."""
    schedule: Literal["cosine", "plateau"] = "cosine"
    """`plateau` halves the rate at the third evaluation in a row that is no better."""
    warmup: Fraction = 0.05
    weight_decay: Fraction = 0.1
    as_pretrained: bool = True
    """Keeps the model's own rate multipliers, exemptions from decay and auxiliary loss."""
    average: Beta = 0.99
    """The decay of an exponential average of the weights, which is evaluated and saved. 0 is none."""

    pool: Pool = "both"
    dropout: Beta = 0.1
    mask_rate: Beta | None = None
    """The share of training bases that are corrupted as in pre-training: 0.15, but none among mutants."""
    mask_weight: NonNegativeFloat = 1.0
    """The weight of the masked-base loss at those bases."""
    reverse_complement: bool = False
    """Trains on either strand at random, and predicts from the mean of both."""
    lora: NonNegativeInt = 0
    """The rank of LoRA's updates. 0 trains every weight."""

    evaluations: PositiveInt | None = 20
    """How often a run is scored on validation data. None is after each epoch."""
    patience: PositiveInt = 8
    """A run stops after so many evaluations in a row that are no better."""
    metric: str | None = None
    """What chooses the weights to keep: by default mcc, auprc for several labels, rmse for regression."""

    micro_batch: PositiveInt | None = None
    """The most sequences on a device at once. It trades speed for memory and leaves the result alone."""
    remat: bool = False
    unroll: bool | None = None
    """As in `Execution`. By default a model is unrolled if it is so small that this adds little compiling."""
    mesh: MeshConfig = MeshConfig()

    def total_steps(self, examples: int, parameters: int) -> int:
        per_epoch = examples / min(self.batch, examples)
        if self.steps or self.epochs:
            return self.steps or math.ceil((self.epochs or 0) * per_epoch)
        cap = max(self.max_steps, math.ceil(2 * per_epoch))
        epochs = self.budget_epochs or (10 if parameters < _TINY_MODEL else 30)
        return min(max(math.ceil(epochs * per_epoch), self.min_steps), cap)

    def unrolls(self, parameters: int) -> bool:
        return parameters < _UNROLLED_MODEL if self.unroll is None else self.unroll

    def peak_rate(self, parameters: int) -> float:
        """The default passes through the 1e-4 with which LDARNet's authors tune 110M parameters."""
        by_size = 1e-4 * (parameters / 110e6) ** -0.63
        return self.learning_rate or (min(10 * by_size, 4e-3) if self.lora else min(by_size, 2e-3))


RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "ldarnet": {
        **{"batch": 64, "epochs": 100, "learning_rate": 1e-4, "head_rate": 1.0, "weight_decay": 0.1},
        **{"schedule": "plateau", "warmup": 0.0, "evaluations": None, "patience": 5, "as_pretrained": False},
        **{"pool": "mean", "average": 0.0, "dropout": 0.0, "mask_rate": 0.0, "mask_weight": 0.0},
    },
}


def finetune_config(recipe: str, settings: Mapping[str, Any], where: str) -> FinetuneConfig:
    """A recipe with some settings changed. A key may be dotted, as in `mesh.fsdp`."""
    if recipe not in RECIPES:
        raise UserError(f"unknown recipe {recipe!r}; choose one of {', '.join(RECIPES)}")
    return presets.validate(FinetuneConfig, RECIPES[recipe] | with_overrides({}, settings), where)
