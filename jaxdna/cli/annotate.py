"""`jaxdna annotate`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxdna
from jaxdna.cli.options import BackendOption, DtypeOption
from jaxdna.cli.output import JsonOption, file_progress, print_result, print_table, progress_bar, stdout
from jaxdna.errors import UserError


def annotate(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="FASTA...", help="One genome, complete or a draft, as FASTA or GenBank."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.gff3", help="The GFF3 file to write.")],
    proteins: Annotated[
        Path | None, typer.Option(metavar="FILE.faa", help="Also write the proteins, as FASTA.")
    ] = None,
    truth: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Score the genes against this GFF3, GTF or GenBank annotation."),
    ] = None,
    table: Annotated[
        int, typer.Option(help="The translation table: 11, or 4 for Mycoplasma and its relatives.")
    ] = 11,
    circular: Annotated[
        bool | None,
        typer.Option(
            "--circular/--linear",
            help="For all contigs. By default, those whose header or GenBank record says so are circular.",
        ),
    ] = None,
    circular_contig: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this contig is circular. May be repeated.")
    ] = None,
    source: Annotated[
        str, typer.Option("--model", metavar="MODEL", help="A model from train-annotator.")
    ] = "jaxdna-genes",
    backend: BackendOption = "auto",
    dtype: DtypeOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Find the protein-coding genes of a bacterium, archaeon or phage."""
    if circular_contig and circular is not None:
        raise UserError("--circular and --linear hold for all contigs; leave them out with --circular-contig")
    result = jaxdna.annotate(
        jaxdna.load(source, backend=backend, dtype=dtype),
        inputs,
        out=out,
        proteins=proteins,
        truth=truth,
        table=table,
        circular=circular_contig or circular,
        progress=progress_bar,
        reading_progress=file_progress,
    )
    scores = None if as_json else result.pop("scores", None)
    print_result(result, as_json)
    if scores:
        stdout.print()
        print_table(
            [{"match": name} | {k: f"{x:.4f}" for k, x in row.items()} for name, row in scores.items()]
        )
