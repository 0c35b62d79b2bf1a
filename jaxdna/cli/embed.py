"""`jaxdna embed`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import jaxdna
from jaxdna.cli.options import BackendOption, ColumnOption, DtypeOption, InputsArgument, ModelArgument
from jaxdna.cli.output import JsonOption, file_progress, print_result, progress_bar


def embed(
    source: ModelArgument,
    inputs: InputsArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .npz or .parquet file to write.")],
    pool: Annotated[Literal["mean", "max"], typer.Option(help="How bases are pooled.")] = "mean",
    layer: Annotated[
        int | None,
        typer.Option(help="Counted from 0, or from the end if negative; by default, after the final norm."),
    ] = None,
    strand: Annotated[
        Literal["forward", "reverse", "both"], typer.Option(help="`both` averages the two strands.")
    ] = "forward",
    column: ColumnOption = None,
    backend: BackendOption = "auto",
    dtype: DtypeOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Write one embedding for each sequence, in the input's order."""
    from jaxdna.tasks import embed_files
    from jaxdna.tasks.embed import EmbedOptions

    options = EmbedOptions(pool=pool, layer=layer, strand=strand)
    model = jaxdna.load(source, backend=backend, dtype=dtype)
    with file_progress("Checking the input") as on_progress:
        bases = embed_files.check(inputs, out, column, on_progress)
    with progress_bar("Embedding bases", bases * len(options.strands)) as advance:
        count, width = embed_files.write(model.module, model.variables, inputs, out, options, column, advance)
    print_result({"sequences": count, "bases": bases, "width": width, "out": str(out)}, as_json)
