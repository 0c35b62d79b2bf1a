"""What commands print: results on standard output; progress, logs and errors on standard error."""

import contextlib
import json
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer
from rich import progress
from rich.console import Console

from jaxdna.progress import Advance

JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

# Names of files and records are the user's text, never markup.
stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    """Prints one JSON object, or a line for each value with nested keys joined by dots."""
    if as_json:
        print(json.dumps(_without_nan(result)))
        return
    rows = dict(_rows(result))
    width = max(map(len, rows), default=0)
    for key, text in rows.items():
        stdout.print(f"{key:<{width}}  {text}")


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Prints aligned columns under the rows' keys. A missing value shows as a dash."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [["-" if row.get(name) is None else _text(row[name]) for name in names] for row in rows]
    widths = [max(map(len, column)) for column in zip(names, *cells, strict=True)]
    for line in (names, *cells):
        stdout.print("  ".join(map(str.ljust, line, widths)).rstrip())


def with_interval(value: float | None, interval: Sequence[float] | None, digits: int = 4) -> str:
    """Such as `0.4919 [0.4890, 0.4951]`."""
    text = "-" if value is None else f"{value:.{digits}f}"
    return f"{text} [{interval[0]:.{digits}f}, {interval[1]:.{digits}f}]" if interval else text


@contextlib.contextmanager
def progress_bar(description: str, total: float | None, completed: float = 0) -> Iterator[Advance]:
    """Yields `advance(amount=1, note=None)`. Without a total it shows the count so far."""
    with _bar("{task.completed:,.0f}" + ("" if total is None else "/{task.total:,.0f}")) as bar:
        task = bar.add_task(description, total=total, completed=int(completed), note="")

        def advance(amount: float = 1, note: str | None = None) -> None:
            bar.update(task, advance=amount)
            if note is not None:
                bar.update(task, note=note)

        yield advance


@contextlib.contextmanager
def file_progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yields the `on_progress(done_bytes, total_bytes)` that the readers take."""
    with _bar("{task.percentage:3.0f}%", transient=True) as bar:
        task = bar.add_task(description, total=None, note="")
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _bar(count: str, transient: bool = False) -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn(count),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=stderr,
        transient=transient,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not stderr.is_terminal,
    )


class _LogHandler(logging.Handler):
    """Prints through the console, which keeps a progress bar below the log."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        stderr.print(prefix + record.getMessage())


def show_logs() -> None:
    for package in ("jaxdna", "jaxdna_kernels", "jaxdna_train"):
        logger = logging.getLogger(package)
        logger.handlers = [_LogHandler()]
        logger.setLevel(logging.INFO)
        logger.propagate = False


def _rows(result: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in result.items():
        if isinstance(value, Mapping):
            yield from _rows(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", _text(value)


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.5g}"
    return f"{value:,}" if type(value) is int else str(value)


def _without_nan(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, Mapping):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
