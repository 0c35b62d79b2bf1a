"""The settings of a gene finder's training."""

from typing import Annotated, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveInt

from jaxdna.config import Config
from jaxdna.layers.execution import Execution
from jaxdna.models.base import ModelConfig
from jaxdna_train.config import Fraction, OptimizerConfig


class AnnotatedGenome(Config):
    sequence: str
    annotation: str | None = None
    """GFF3, GTF or GenBank; by default the sequence's own file."""
    table: Literal[11, 4] = 11
    trust_starts: bool = True
    """Without it, the genome teaches reading frames and stop codons only."""
    held_out: bool = False
    """Scored at the end, and not trained on."""


class Augmentation(Config):
    """A rate is the most that a window gets: each draws its own, evenly from zero."""

    untouched: Fraction = 0.1
    """The share of windows whose bases are neither recoded nor mutated."""
    recoding: Fraction = 1.0
    """The rate of codons replaced by a synonym."""
    foreign_usage: Fraction = 0.5
    """The share of windows whose new codons follow another genome's usage."""
    substitution: Fraction = 0.3
    """The rate of codons replaced by that of a similar amino acid."""
    mutation: Fraction = 0.3
    """The rate of non-coding bases drawn anew."""
    hiding: Fraction = 0.15
    """The rate of bases shown as N, in half of the windows."""
    table_4: Fraction = 0.08
    """The share of windows rewritten with TGA for tryptophan."""
    gaps: Fraction = 0.1
    """The share of windows with a run of N."""
    short: Fraction = 0.05
    """The share of windows cut short, as a draft's contigs are."""


class LossWeights(Config):
    phase: NonNegativeFloat = 4.0
    start: NonNegativeFloat = 0.5
    ranking: NonNegativeFloat = 1.0
    """For choosing the true start among the codons of its frame."""
    stop: NonNegativeFloat = 0.5
    hidden_bases: NonNegativeFloat = 10.0
    """For naming the bases shown as N. Like `phase`, it is averaged over all bases."""


class AnnotatorConfig(Config):
    model: pydantic.SerializeAsAny[ModelConfig]
    genomes: tuple[AnnotatedGenome, ...] = ()
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    batch: PositiveInt = 16
    """Windows of the model's context in a step."""
    save_every: PositiveInt = 1000
    """Steps between saving the model and logging its losses."""
    augmentation: Augmentation = Augmentation()
    loss: LossWeights = LossWeights()
    optimizer: OptimizerConfig = OptimizerConfig()
    execution: Execution = Execution()
