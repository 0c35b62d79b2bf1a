"""`jaxdna.score`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jaxdna.data.reference import Genome, open_reference
from jaxdna.data.variant_labels import mutant_labels, open_labels
from jaxdna.data.variants import open_variants
from jaxdna.data.vcf import VCF_SUFFIXES, is_vcf
from jaxdna.errors import UserError
from jaxdna.jobs.opening import ModelSource, open_model
from jaxdna.model import Model
from jaxdna.progress import ProgressBar, ReadingBar, no_progress_bar, no_reading_bar
from jaxdna.tasks.inputs import Source
from jaxdna.tasks.marginals import choose_window
from jaxdna.tasks.result_tables import TABLE_SUFFIXES, check_output, deliver
from jaxdna.tasks.scoring import mutants, variant_report
from jaxdna.tasks.scoring.checking import check_variants
from jaxdna.tasks.scoring.variants import score_variants
from jaxdna.tasks.targets import open_targets

File = str | os.PathLike[str]


def score(
    model: ModelSource,
    inputs: Source | Iterable[Sequence[Any]],
    reference: Genome | None = None,
    *,
    out: File | None = None,
    labels: File | None = None,
    label_column: str | None = None,
    window: int | None = None,
    column: str | None = None,
    progress: ProgressBar = no_progress_bar,
    reading_progress: ReadingBar = no_reading_bar,
) -> dict[str, Any]:
    """Zero-shot scores, of which a higher one is more damaging. This is no clinical tool.

    With a `reference`, `inputs` are variants: a VCF, a BCF, a table, or (chrom, pos, ref, alt) tuples.
    Without one, they are whole mutant sequences. Labels come from the table `labels`, or else from the
    input's own CLNSIG or label column.

    It returns counts, any metrics, and `table`, a dict of arrays with a row for each allele or sequence.
    With `out`, the rows are streamed to that file instead.
    """
    model = open_model(model)
    file, label_file = (None if path is None else Path(path).expanduser() for path in (out, labels))
    if reference is None:
        return _rank(model, inputs, file, label_file, label_column, window, column, progress)  # type: ignore[arg-type]

    window = choose_window(model.module, window)
    variants = open_variants(inputs)  # type: ignore[arg-type]
    with reading_progress("Reading the reference") as on_progress:
        genome = open_reference(reference, on_progress, column=column)
    if file:
        read = filter(None, [variants.file, label_file, *genome.files])
        check_output(file, TABLE_SUFFIXES + VCF_SUFFIXES, read)
    with reading_progress("Checking the variants"):
        found = check_variants(variants, genome)
        tally = variant_report.Tally(open_labels(variants, label_file, label_column))

    with progress("Scoring variants", found.sites.total(), 0) as advance:
        scored = score_variants(model.module, model.variables, variants.records(), genome, window)
        scored = tally.count(scored, advance)
        if file and file.name.lower().endswith(VCF_SUFFIXES):
            variant_report.write_scored_vcf(file, variants.header or [], found.contigs, scored)
            written: dict[str, Any] = {"out": str(file)}
        else:
            written = deliver(file, variant_report.COLUMNS, variant_report.rows(scored))
    return {"window": window, **tally.summary(), **written}


def _rank(
    model: Model,
    inputs: Source,
    out: Path | None,
    label_file: Path | None,
    label_column: str | None,
    window: int | None,
    column: str | None,
    progress: ProgressBar,
) -> dict[str, Any]:
    window = choose_window(model.module, window, usual=model.config.context)
    targets = open_targets(inputs, column=column, unique_ids=label_file is not None)
    for file in targets.files:
        if file.is_file() and is_vcf(file):
            raise UserError(f"{file} holds variants, which need their genome. Give it with --reference.")
    if out:
        check_output(out, TABLE_SUFFIXES, filter(None, [label_file, *targets.files]))
    bases = mutants.check_mutants(targets.read())
    truth = mutant_labels(
        targets.files, (target.name for target in targets.read()), label_file, label_column, column
    )
    with progress("Scoring bases", bases, 0) as advance:
        rows, scores = mutants.rank_mutants(model.module, model.variables, targets.read(), window, advance)
    result = {"window": window, "sequences": len(rows), "bases": bases}
    written = deliver(out, mutants.COLUMNS, rows)
    if truth is None:
        return result | written
    from jaxdna.tasks.scoring.agreement import agreement

    return result | {"labels": truth[0]} | agreement(truth[1], scores) | written
