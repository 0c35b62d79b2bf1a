"""`jaxdna score`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxdna
from jaxdna.cli.options import BackendOption, ColumnOption, ModelArgument
from jaxdna.cli.output import JsonOption, file_progress, print_result, progress_bar

ScoreDtypeOption = Annotated[
    str, typer.Option(help="float32, or bfloat16, which is faster on a GPU and blurs small scores.")
]


def score(
    source: ModelArgument,
    inputs: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help="Variants as VCF, BCF or a table; without --reference, whole mutant sequences.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The .tsv, .csv, .parquet, .vcf or .vcf.gz file to write.")
    ],
    reference: Annotated[
        list[str] | None,
        typer.Option(metavar="FASTA", help="The variants' genome. It needs no index. May be repeated."),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="TABLE", help="Classes or measurements, by chrom, pos, ref and alt or by id."),
    ] = None,
    label_column: Annotated[
        str | None,
        typer.Option(help="The column or INFO key with the labels, if not CLNSIG or a usual name."),
    ] = None,
    window: Annotated[
        int | None,
        typer.Option(help="Bases in a pass. By default the model's context, and for variants at most 512."),
    ] = None,
    column: ColumnOption = None,
    backend: BackendOption = "auto",
    dtype: ScoreDtypeOption = "float32",
    as_json: JsonOption = False,
) -> None:
    """Score variants or mutants zero-shot; higher is more damaging. Not for clinical use."""
    result = jaxdna.score(
        jaxdna.load(source, backend=backend, dtype=dtype),
        inputs,
        reference or None,
        out=out,
        labels=labels,
        label_column=label_column,
        window=window,
        column=column,
        progress=progress_bar,
        reading_progress=file_progress,
    )
    print_result(result, as_json)
