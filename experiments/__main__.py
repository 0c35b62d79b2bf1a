"""Runs one experiment, or goes on with it, and writes its table and plot."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxdna.cli.compilation_cache import use_compilation_cache
from jaxdna.cli.output import show_logs
from jaxdna.errors import UserError


def main(arguments: Sequence[str] | None = None) -> None:
    from experiments.config import SEEDS, names, read_experiment
    from experiments.runs import Run
    from jaxdna_train.overrides import parse_assignments

    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("name", help=f"one of {', '.join(names())}, or a file like theirs")
    parser.add_argument(
        "--data", type=Path, required=True, help="the folder that docs/experiments.md describes"
    )
    parser.add_argument("--out", type=Path, required=True, help="may be shared by all experiments")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="such as flops=1e12, or run.data.batch=8",
    )
    parser.add_argument("--variants", nargs="*", help="run only these now; with none, only report")
    parser.add_argument("--measures", nargs="+", help="take only these now")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args(arguments)

    experiment = read_experiment(options.name, parse_assignments(options.set))
    variants = _chosen(options.variants, list(experiment.variants), "variant")
    measures = _chosen(options.measures, list(experiment.measures), "measure")
    out = options.out.expanduser().resolve()
    runs = {
        name: [Run(experiment, name, seed, out) for seed in options.seeds] for name in experiment.variants
    }
    for run in (run for name in variants for run in runs[name]):
        if any(name in run.measures and name not in run.results() for name in measures):
            run.train(options.data)
        for name in measures:
            if name in run.measures and name not in run.results():
                run.measure(name, options.data)

    from experiments.report import write_report

    print(write_report(experiment, runs, out / Path(options.name).stem))


def _chosen(given: list[str] | None, known: list[str], kind: str) -> list[str]:
    if unknown := set(given or ()) - set(known):
        raise UserError(f"there is no {kind} {min(unknown)!r}; choose from {', '.join(known)}")
    return known if given is None else given


if __name__ == "__main__":
    use_compilation_cache()
    show_logs()
    try:
        main()
    except UserError as error:
        sys.exit(f"Error: {error}")
