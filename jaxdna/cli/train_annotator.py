"""`jaxdna train-annotator`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxdna.cli.output import JsonOption, print_result, progress_bar
from jaxdna.cli.pretrain import SetOption
from jaxdna.errors import UserError


def train_annotator(
    config: Annotated[
        str, typer.Argument(metavar="CONFIG", help="A YAML file, or jaxdna-genes for the shipped model's.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The model's folder: new, empty, or one to resume.")
    ],
    data: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where the genomes' relative paths start.")
    ] = Path(),
    genome: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Train on this genome, in place of the config's. May be repeated."),
    ] = None,
    annotation: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="GFF3 or GTF, one for each --genome. GenBank genomes need none."),
    ] = None,
    init: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Go on from this model's sizes and weights.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="The number of updates in each stage.")
    ] = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a gene finder on annotated genomes."""
    from jaxdna_train.genes.training import train_annotator
    from jaxdna_train.overrides import parse_assignments

    overrides = parse_assignments(assignments or ())
    if annotation and len(annotation) != len(genome or ()):
        raise UserError("give one --annotation for each --genome, in the same order")
    if genome:
        pairs = zip(genome, annotation or genome, strict=True)
        overrides = {"genomes": [{"sequence": x, "annotation": y} for x, y in pairs]} | overrides
    if init:
        overrides["init"] = init
    result = train_annotator(config, out, data=data, steps=steps, overrides=overrides, progress=progress_bar)
    print_result(result, as_json)
