"""`jaxdna evaluate`."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

import jaxdna
from jaxdna.cli.options import (
    BackendOption,
    ColumnOption,
    DtypeOption,
    InputsArgument,
    ModelArgument,
    RegionsOption,
)
from jaxdna.cli.output import (
    JsonOption,
    file_progress,
    print_result,
    print_table,
    progress_bar,
    stderr,
    stdout,
    with_interval,
)

_FIGURES = ("accuracy", "macro_f1", "cross_entropy", "perplexity")


def evaluate(
    source: ModelArgument,
    inputs: InputsArgument,
    regions: RegionsOption = None,
    mask_rate: Annotated[
        list[float] | None,
        typer.Option(help="The share of bases to choose; by default, the model's own. May be repeated."),
    ] = None,
    table: Annotated[
        bool,
        typer.Option("--table", help="The mask rates 0.05, 0.1, 0.2, 0.3 and 0.5, as on HybridMoE's card."),
    ] = False,
    cut: Annotated[
        int | None, typer.Option(metavar="BASES", help="Cut each record into sequences of this length.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Decides which bases are masked, and the bootstrap's draws.")] = 0,
    column: ColumnOption = None,
    backend: BackendOption = "auto",
    dtype: DtypeOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Score a model's predictions of masked bases, with intervals and baselines."""
    from jaxdna.jobs.evaluate import evaluate

    result = evaluate(
        jaxdna.load(source, backend=backend, dtype=dtype),
        inputs,
        regions=regions or None,
        mask_rate=mask_rate or None,
        table=table,
        cut=cut,
        seed=seed,
        column=column,
        progress=progress_bar,
        reading_progress=file_progress,
    )
    if as_json:
        print_result(result, as_json)
    elif len(result["table"]) > 1:
        _print_tables(result)
    else:
        figures = {name: with_interval(result[name], bounds) for name, bounds in result["intervals"].items()}
        print_result({k: v for k, v in result.items() if k not in ("table", "intervals")} | figures, as_json)
    if not any(result["intervals"].values()):
        stderr.print("These are too few sequences for intervals; --cut 8192 makes more of long ones.")


def _print_tables(result: Mapping[str, Any]) -> None:
    def line(row: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        figures = {
            name: with_interval(row[prefix + name], row["intervals"][prefix + name]) for name in _FIGURES
        }
        return {"mask_rate": row["mask_rate"], **figures}

    stdout.print(f"{result['sequences']:,} sequences, {result['bases']:,} bases; 95% intervals in brackets")
    for title, prefix in (
        ("At the mask token", ""),
        ("At all chosen bases, of which a tenth show the answer", "chosen_"),
    ):
        stdout.print(f"\n{title}")
        print_table([line(row, prefix) for row in result["table"]])
    stdout.print("\nBaselines, at the mask token")
    print_table(
        [
            {"mask_rate": row["mask_rate"]}
            | {
                f"{name}.{figure}": f"{scores[figure]:.4f}"
                for name, scores in row["baselines"].items()
                for figure in ("accuracy", "cross_entropy")
            }
            for row in result["table"]
        ]
    )
