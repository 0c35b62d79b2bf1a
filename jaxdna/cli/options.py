"""The arguments that the commands which run a model share."""

from typing import Annotated

import typer

ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A shipped model such as jaxdna-mini, a run's folder, a model folder, a Hugging Face folder "
        "or hub id, or an LDARNet .pt file.",
    ),
]
InputsArgument = Annotated[
    list[str],
    typer.Argument(metavar="INPUT...", help="Sequence files such as FASTA, tables, folders or globs."),
]
BackendOption = Annotated[str, typer.Option(help="The kernels: auto, xla, triton or reference.")]
DtypeOption = Annotated[
    str, typer.Option(help="float32 or bfloat16; auto is bfloat16 on a GPU and float32 on a CPU.")
]
ColumnOption = Annotated[
    str | None, typer.Option(help="The table's column that holds the bases, if its name is unusual.")
]
RegionsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--regions",
        "--region",
        metavar="BED|CHR:START-END",
        help="Only these regions of INPUT, which is then a genome. May be repeated.",
    ),
]
