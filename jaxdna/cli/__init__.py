"""The `jaxdna` command. Each command's module imports JAX only once it runs."""

import importlib.util
import pkgutil
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import jaxdna
from jaxdna.cli import output
from jaxdna.cli.compilation_cache import use_compilation_cache
from jaxdna.errors import UserError

COMMANDS = ("pretrain", "prepare", "evaluate", "embed", "doctor")

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in COMMANDS:
    if importlib.util.find_spec(f"jaxdna.cli.{_name}"):
        app.command()(pkgutil.resolve_name(f"jaxdna.cli.{_name}:{_name}"))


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
    from jaxdna_kernels.backends import BackendError

    return str(error) if isinstance(error, BackendError) else None
