"""`jaxdna convert`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxdna.cli.options import ModelArgument
from jaxdna.cli.output import JsonOption, file_progress, print_result, progress_bar
from jaxdna.errors import UserError


def convert(
    source: ModelArgument,
    target: Annotated[
        Path, typer.Argument(metavar="TARGET", help="A new or empty folder, or a new .pt file.")
    ],
    to: Annotated[Literal["torch", "jax"], typer.Option(help="The framework to write for.")],
    format: Annotated[
        Literal["hf", "pt"] | None,
        typer.Option(
            help="A Hugging Face folder or the LDARNet authors' file; by default as TARGET is named."
        ),
    ] = None,
    dtype: Annotated[
        Literal["float32", "bfloat16", "bf16"], typer.Option(help="The type of the weights for PyTorch.")
    ] = "float32",
    shard_megabytes: Annotated[
        float | None, typer.Option(help="The size of each safetensors file; 1000 by default.")
    ] = None,
    ignore_tensor: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Leave out a Hugging Face folder's unknown tensor; repeatable."),
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Run both frameworks on sample DNA, and compare the logits.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Convert a checkpoint to PyTorch or to JAX."""
    from jaxdna import presets
    from jaxdna.checkpoints.exporting import ExportOptions
    from jaxdna.tasks import convert as task

    given = {"format": format, "dtype": dtype.replace("bf16", "bfloat16"), "shard_megabytes": shard_megabytes}
    options = presets.validate(ExportOptions, {k: v for k, v in given.items() if v is not None}, "convert")
    if to == "torch":
        with file_progress("Converting") as on_progress:
            result = task.to_torch(source, target, options, verify, ignore_tensor or (), on_progress)
    elif options != ExportOptions() or target.suffix == ".pt":
        raise UserError(
            "--to jax writes a float32 model folder; --format, --dtype, --shard-megabytes and a .pt TARGET "
            "go with --to torch"
        )
    else:
        with progress_bar("Converting", 1) as advance:
            result = task.to_jax(source, target, verify, ignore_tensor or ())
            advance()
    print_result(result, as_json)
    if verify and not result["verify"]["passed"]:
        raise UserError(
            f"{result['out']} is written, but the logits of JAX and PyTorch differ by "
            f"{result['verify']['largest_difference']:.2g}; look at the first layer that differs"
        )
