"""`jaxdna.boundaries`."""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pydantic

from jaxdna import presets
from jaxdna.config import Config
from jaxdna.data.files import find_files
from jaxdna.data.motifs import motif_sites
from jaxdna.data.reference import Reference, Region, open_reference
from jaxdna.data.sites import Sites, read_sites
from jaxdna.errors import UserError
from jaxdna.jobs.opening import ModelSource, open_model
from jaxdna.progress import ProgressBar, ReadingBar, no_progress_bar, no_reading_bar
from jaxdna.tasks.boundaries import boundary_tracks, check_model, count_tokens, merged
from jaxdna.tasks.boundary_formats import BED_SUFFIXES, BIGWIG_SUFFIXES, write_bed, write_bigwig
from jaxdna.tasks.enrichment import PLOT_SUFFIXES, enrichment, plot_enrichment
from jaxdna.tasks.inputs import Regions, Source, listed, read_regions
from jaxdna.tasks.result_tables import check_output

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]

_MOST_KINDS = 40


class _Options(Config):
    stage: int
    flank: int = pydantic.Field(ge=10, le=1000)
    seed: int = pydantic.Field(ge=0)


def boundaries(
    model: ModelSource,
    inputs: Source,
    *,
    regions: Regions | None = None,
    out: PathLike | Iterable[PathLike] = (),
    sites: PathLike | Iterable[PathLike] = (),
    motifs: str | Iterable[str] = (),
    motif_file: PathLike | None = None,
    plot: PathLike | None = None,
    flank: int = 50,
    stage: int = 0,
    seed: int = 0,
    keep_probabilities: bool = False,
    column: str | None = None,
    progress: ProgressBar = no_progress_bar,
    reading_progress: ReadingBar = no_reading_bar,
) -> dict[str, Any]:
    """Finds an LDARNet's tokens in files, a mapping of ids to sequences, or `regions` of either.

    `out` names BED files for the tokens and bigWig files for their probabilities. `sites` (annotation
    or BED files) and `motifs` add `enrichment` to the result, which `plot` draws. `keep_probabilities`
    adds `probabilities`, an array for each contig or region: a token begins wherever it is above 0.5.
    """
    options = presets.validate(_Options, {"stage": stage, "flank": flank, "seed": seed}, "boundaries")
    outs, site_files, library, image = (_paths(given) for given in (out, sites, motif_file, plot))
    motifs, regions = listed(motifs), None if regions is None else listed(regions)
    files = [] if isinstance(inputs, Mapping) else find_files(inputs)
    read = [*files, *site_files, *library, *_paths(regions)]
    for file in [*outs, *image]:
        check_output(file, BED_SUFFIXES + BIGWIG_SUFFIXES if file in outs else PLOT_SUFFIXES, read)
    if image and not (site_files or motifs):
        raise UserError("the plot shows boundaries around sites; give a file of sites, or a motif")
    if library and not motifs:
        raise UserError(f"name the motif to take from {library[0]}")
    model = open_model(model)
    check_model(model.module, options.stage)
    with reading_progress("Reading the input") as on_progress:
        genome = open_reference(inputs, on_progress, column=column)
    spans = _spans(genome, regions)
    kinds = _kinds(genome, site_files, [motif_sites(motif, genome, *library) for motif in motifs])

    bases = sum(span.stop - span.start for span in spans)
    with (
        progress("Finding boundaries", bases, 0) as advance,
        boundary_tracks(model.module, model.variables, genome, spans, options.stage, advance) as tracks,
    ):
        tokens = count_tokens(tracks)
        result: dict[str, Any] = {"bases": bases, "tokens": tokens, "bases_per_token": bases / tokens}
        for file in outs:
            advance(0, f"writing {file.name}")
            if file.name.lower().endswith(BED_SUFFIXES):
                write_bed(file, genome, tracks)
            else:
                write_bigwig(file, tracks)
        for name, kind in kinds.items():
            advance(0, f"counting around {name}")
            found = enrichment(genome, tracks, kind, options.flank, options.seed)
            result.setdefault("enrichment", {})[name] = found
            if not found["sites"]:
                logger.warning("%s: none lies in the sequence that was run", name)
        if keep_probabilities:
            result["probabilities"] = {
                str(track.region) if regions else track.region.contig.name: track.read(
                    *track.region[1:]
                ).copy()
                for track in tracks
            }
    for file in image:
        plot_enrichment(file, result["enrichment"])
    return {**result, "out": [str(file) for file in [*outs, *image]]}


def _paths(given: PathLike | Iterable[PathLike] | None) -> list[Path]:
    return [] if given is None else [Path(path).expanduser() for path in listed(given)]


def _spans(genome: Reference, regions: list[str] | None) -> list[Region]:
    if regions is None:
        # Looking each contig up refuses a duplicate id, whose coordinates would be ambiguous.
        spans = merged(genome.locate(contig.name, 0, None, "The input") for contig in genome.contigs)
    else:
        spans = merged(named.region for named in read_regions(genome, regions))
    if not spans:
        raise UserError(f"{genome.label} has no bases; give at least one sequence")
    return spans


def _kinds(genome: Reference, files: list[Path], motifs: list[Sites]) -> dict[str, Sites]:
    """By name. Two files may give the same kind of site, which then carries the file's name too."""
    kinds = {}
    for file in files:
        for kind in read_sites(file, genome):
            kinds[f"{kind.name} ({file})" if kind.name in kinds else kind.name] = kind
    kinds |= {motif.name: motif for motif in motifs}
    if len(kinds) > _MOST_KINDS:
        raise UserError(f"there are {len(kinds)} kinds of site, and the most in one call is {_MOST_KINDS}")
    return kinds
