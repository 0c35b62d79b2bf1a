"""`jaxdna benchmark`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import jaxdna
from jaxdna.cli.options import BackendOption, DtypeOption, ModelArgument
from jaxdna.cli.output import JsonOption, print_result, print_table, progress_bar
from jaxdna.cli.supervised import (
    FoldsOption,
    LoraOption,
    RecipeOption,
    SeedsOption,
    SetOption,
    gather_settings,
)


def benchmark(
    source: ModelArgument,
    suite: Annotated[str, typer.Argument(metavar="SUITE", help="gue, genomic-benchmarks, nt or nt-revised.")],
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The suite, in its published layout.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the table and finished runs go; by default benchmark-SUITE."),
    ] = None,
    tasks: Annotated[
        list[str] | None,
        typer.Option("--task", metavar="NAME", help="Only this task, group or pattern; repeatable."),
    ] = None,
    method: Annotated[
        Literal["finetune", "probe"], typer.Option(help="`probe` keeps the model frozen.")
    ] = "finetune",
    lora: LoraOption = None,
    seeds: SeedsOption = None,
    folds: FoldsOption = None,
    recipe: RecipeOption = "default",
    assignments: SetOption = None,
    backend: BackendOption = "auto",
    dtype: DtypeOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Run a whole suite, beside a k-mer baseline and published figures. Run it again to resume."""
    from jaxdna_train.allocator import run_steps_on_the_calling_thread
    from jaxdna_train.benchmarking.suites import find_suite
    from jaxdna_train.benchmarking.table import table_rows

    run_steps_on_the_calling_thread()
    out = out or Path(f"benchmark-{find_suite(suite).name}")
    settings = gather_settings(assignments, lora=lora, seeds=seeds, folds=folds)
    settings |= {"tasks": tasks or (), "method": method, "recipe": recipe}
    model = jaxdna.load(source, backend=backend, dtype=dtype)
    result = jaxdna.benchmark(model, suite, folder, out, progress=progress_bar, **settings)
    if as_json:
        print_result(result, as_json)
        return
    rows = table_rows(result)
    print_table([{key: f"{x:.3f}" if isinstance(x, float) else x for key, x in row.items()} for row in rows])
