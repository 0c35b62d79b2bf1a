"""`jaxdna pretrain`."""

import contextlib
import os
import signal
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from jaxdna.cli.output import JsonOption, file_progress, print_result, progress_bar, stderr
from jaxdna.errors import UserError

ConfigArgument = Annotated[
    str, typer.Argument(metavar="CONFIG", help="A preset, such as ldarnet-tiny, or a YAML file.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in data.batch=64; repeatable."),
]


def pretrain(
    config: ConfigArgument,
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
    assignments: SetOption = None,
    init: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="Go on from this model's sizes and weights, with a new optimiser."
        ),
    ] = None,
    coordinator: Annotated[
        str | None,
        typer.Option(
            metavar="NAME:PORT",
            help="For several hosts without SLURM: host 0's address and a free port, the same on all.",
        ),
    ] = None,
    host_count: Annotated[
        int | None,
        typer.Option("--hosts", metavar="N", help="How many hosts. Under SLURM, 1 keeps each task alone."),
    ] = None,
    host: Annotated[int | None, typer.Option(metavar="I", help="This host's number, from 0.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Pre-train a masked language model. Run the same command again to resume."""
    import jaxdna_train
    from jaxdna_train import hosts
    from jaxdna_train.allocator import run_steps_on_the_calling_thread
    from jaxdna_train.overrides import parse_assignments
    from jaxdna_train.text_log import hush_failed_writes

    run_steps_on_the_calling_thread()
    hush_failed_writes()
    hosts.connect(coordinator, host_count, host)
    try:
        with _output_to_stderr() if hosts.count() > 1 else contextlib.nullcontext():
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
    except Exception as error:
        if hosts.count() > 1:
            _leave_the_other_hosts(error)
        raise
    if hosts.is_lead():
        print_result(result, as_json)


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Gloo and NCCL greet on standard output, which is for the result alone."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(original, 1)
        os.close(original)


def _leave_the_other_hosts(error: Exception) -> None:
    """Returns on the lead if all hosts have failed, so that one message stands for all."""
    import jax

    from jaxdna_train import hosts

    host, lost = jax.process_index(), hosts.is_lost_contact(error)
    if not lost and hosts.all_have_failed():
        if host == 0:
            return
        raise typer.Exit(1)
    if lost:
        stderr.print(f"Error: host {host} lost contact with another; run the same command again to resume")
    elif isinstance(error, UserError | OSError):
        stderr.print(f"Error: on host {host}: {error}")
    else:
        traceback.print_exception(error)
    # An ordinary exit would wait for the others, which are waiting for this one.
    os._exit(1)
