"""`jaxdna boundaries`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxdna
from jaxdna.cli.options import BackendOption, ColumnOption, InputsArgument, ModelArgument, RegionsOption
from jaxdna.cli.output import JsonOption, file_progress, print_result, print_table, progress_bar, stdout


def boundaries(
    source: ModelArgument,
    inputs: InputsArgument,
    out: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Tokens as .bed or .bed.gz, or probabilities as .bw. May be repeated."
        ),
    ] = None,
    regions: RegionsOption = None,
    sites: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="GFF3, GTF or GenBank for splice sites and starts, or BED. May be repeated."
        ),
    ] = None,
    motif: Annotated[
        list[str] | None,
        typer.Option(help="IUPAC letters such as TATAWAWR, or a name in --motif-file. May be repeated."),
    ] = None,
    motif_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Matrices in JASPAR, MEME or TRANSFAC format.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the enrichment as .png, .svg or .pdf.")
    ] = None,
    flank: Annotated[int, typer.Option(help="The bases to show on each side of a site.")] = 50,
    stage: Annotated[int, typer.Option(help="Which stage's tokens; 0 is the outermost.")] = 0,
    seed: Annotated[int, typer.Option(help="Decides how the control's sites are shuffled.")] = 0,
    column: ColumnOption = None,
    backend: BackendOption = "auto",
    dtype: Annotated[
        str, typer.Option(help="float32, or bfloat16, whose rounding moves some boundaries.")
    ] = "float32",
    as_json: JsonOption = False,
) -> None:
    """Show where an LDARNet's learned tokens begin, and whether that is at given sites."""
    from jaxdna.jobs.boundaries import boundaries

    result = boundaries(
        jaxdna.load(source, backend=backend, dtype=dtype),
        inputs,
        regions=regions or None,
        out=out or (),
        sites=sites or (),
        motifs=motif or (),
        motif_file=motif_file,
        plot=plot,
        flank=flank,
        stage=stage,
        seed=seed,
        column=column,
        progress=progress_bar,
        reading_progress=file_progress,
    )
    if as_json:
        print_result(result, as_json)
        return
    kinds = result.pop("enrichment", {})
    print_result(result | {"out": result["out"] or "nothing; name files with --out"}, as_json)
    if kinds:
        stdout.print()
        print_table([_line(name, found) for name, found in kinds.items()])


def _line(name: str, found: Mapping[str, Any]) -> dict[str, Any]:
    line = {"around": name, "sites": found["sites"]}
    if "fold" not in found:
        return line
    return line | {
        "fold": f"{found['fold']:.2f}",
        "shuffled": "{:.2f} to {:.2f}".format(*found["control_folds"]),
        "p_value": found["p_value"],
        "peak": f"{found['peak_fold']:.2f} at {found['peak_offset']:+}",
        "peak_p_value": found["peak_p_value"],
    }
