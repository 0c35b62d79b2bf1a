"""The `jaxdna` command. Each command's module imports JAX only once it runs."""

import atexit
import gc
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import jaxdna
from jaxdna.cli import (
    annotate,
    benchmark,
    boundaries,
    convert,
    doctor,
    embed,
    evaluate,
    fill,
    finetune,
    mutagenesis,
    output,
    plan,
    predict,
    prepare,
    pretrain,
    probe,
    score,
    train_annotator,
)
from jaxdna.cli.compilation_cache import use_compilation_cache
from jaxdna.errors import UserError

COMMANDS = (
    pretrain.pretrain,
    prepare.prepare,
    plan.plan,
    evaluate.evaluate,
    embed.embed,
    finetune.finetune,
    predict.predict,
    probe.probe,
    benchmark.benchmark,
    score.score,
    fill.fill,
    mutagenesis.mutagenesis,
    boundaries.boundaries,
    annotate.annotate,
    train_annotator.train_annotator,
    convert.convert,
    doctor.doctor,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in COMMANDS:
    app.command()(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"jaxdna {jaxdna.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train and use DNA language models."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits. A mistake of the user's gives one message and status 1."""
    use_compilation_cache()
    output.show_logs()
    # Python would search all of JAX's objects for cycles on its way out.
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="jaxdna")
    except Exception as error:
        message = _explain(error)
        if message is None:
            raise
        output.stderr.print(f"Error: {message}")
        sys.exit(1)


def _explain(error: Exception) -> str | None:
    """The message for an error that is no bug of ours."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, MemoryError) or str(error).startswith("RESOURCE_EXHAUSTED"):
        cause = str(error).partition("\n")[0]
        return f"out of memory; stop other programs that hold some, or use a smaller model. {cause}"
    from jaxdna_kernels.backends import BackendError

    return str(error) if isinstance(error, BackendError) else None
