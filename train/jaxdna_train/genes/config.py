"""The settings of a gene finder's training."""

from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveInt

from jaxdna.config import Config
from jaxdna.data.genes import KnownGenes, read_genes
from jaxdna.data.reference import Reference, open_reference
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

    def open(self, root: Path) -> tuple[Reference, KnownGenes]:
        """Relative paths start from `root`."""
        sequence, annotation = (
            Path(x).expanduser() for x in (self.sequence, self.annotation or self.sequence)
        )
        genome = open_reference(root / sequence)
        return genome, read_genes(root / annotation, genome)


class Augmentation(Config):
    """A rate is the most that a window gets: each draws its own, evenly from zero."""

    shortened_genes: Fraction = 0.5
    """The share of windows whose long genes have lost their middles, so that they hold more starts."""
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
    hiding: Fraction = 0.1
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


class Stage(Config):
    """It starts from the model that the stage before it saved, with a new optimiser."""

    held_out: tuple[str, ...] = ()
    """The `sequence` of each genome that this stage scores at its end, and does not train on."""
    batch: PositiveInt = 32
    """Windows of the model's context in a step."""
    augmentation: Augmentation = Augmentation()
    loss: LossWeights = LossWeights()
    optimizer: OptimizerConfig = OptimizerConfig()


class AnnotatorConfig(Config):
    model: pydantic.SerializeAsAny[ModelConfig]
    init: str | None = None
    """A model to go on from, in place of random weights and of the `model` section."""
    genomes: tuple[AnnotatedGenome, ...] = ()
    stages: tuple[Stage, ...] = Field((Stage(),), min_length=1)
    seed: Annotated[int, Field(ge=0, lt=2**30)] = 0
    save_every: PositiveInt = 250
    """Steps between saving the model and logging its losses."""
    execution: Execution = Execution()

    @pydantic.model_validator(mode="after")
    def _check_genomes(self) -> Self:
        names = {genome.sequence for genome in self.genomes}
        for stage in self.stages:
            if unknown := set(stage.held_out) - names:
                raise ValueError(f"held_out names {min(unknown)!r}, which is no `sequence` of `genomes`")
            if not names - set(stage.held_out):
                raise ValueError(
                    "there is no genome to train on; list some under `genomes`, or give --genome"
                )
        return self
