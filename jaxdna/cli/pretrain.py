"""`jaxdna pretrain`."""

import os
import signal
from pathlib import Path
from typing import Annotated

import typer

from jaxdna.cli.output import JsonOption, file_progress, print_result, progress_bar


def pretrain(
    config: Annotated[
        str, typer.Argument(metavar="CONFIG", help="A preset, such as ldarnet-tiny, or a YAML file.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run's folder: new, empty, or one to resume.")],
    data: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="A sequence file, folder, glob or store; repeat it for several. Without it, the config's "
            "sources or the embedded E. coli genome. If the stages name their sources, the folder of those.",
        ),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Updates in all; stages share them in proportion.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in data.batch=64; repeatable."),
    ] = None,
    init: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="Go on from this model's sizes and weights, with a new optimiser."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Pre-train a masked language model. Run the same command again to resume."""
    import jaxdna_train
    from jaxdna_train.allocator import run_steps_on_the_calling_thread
    from jaxdna_train.overrides import parse_assignments

    run_steps_on_the_calling_thread()
    try:
        result = jaxdna_train.pretrain(
            config,
            out,
            data=data or (),
            steps=steps,
            overrides=parse_assignments(assignments or ()),
            init=init,
            progress=progress_bar,
            reading_progress=file_progress,
        )
    except KeyboardInterrupt:
        # The run has saved and closed its files. An ordinary exit would wait for the compiler's threads.
        os._exit(128 + signal.SIGINT)
    print_result(result, as_json)
