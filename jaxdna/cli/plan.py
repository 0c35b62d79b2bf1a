"""`jaxdna plan`."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from jaxdna.cli.output import JsonOption, print_result, stdout
from jaxdna.cli.pretrain import ConfigArgument, SetOption


def plan(
    config: ConfigArgument,
    devices: Annotated[
        str,
        typer.Option(
            metavar="NxCARD", help="As in 16xa100. The cards are a100 (80 GB), a100-40gb, h100 and h200."
        ),
    ],
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Tell whether a run fits a cluster, and what it sends. Needs no GPU."""
    from jaxdna.jobs.plan import plan
    from jaxdna_train.overrides import parse_assignments

    result = plan(config, devices, overrides=parse_assignments(assignments or ()))
    if as_json:
        print_result(result, as_json)
        return
    stdout.print(
        f"{result['architecture']} with {result['parameters']:,} parameters "
        f"on {result['devices']} x {result['card']}"
    )
    for stage in result["stages"]:
        stdout.print(f"\nstage {stage['name']}" if len(result["stages"]) > 1 else "")
        print_result(dict(_lines(stage, result["usable_bytes"])), as_json=False)


def _lines(stage: Mapping[str, Any], usable_bytes: int) -> Iterator[tuple[str, str]]:
    yield "mesh", ", ".join(f"{axis} {size}" for axis, size in stage["mesh"].items())
    share = (
        f"{stage['micro_batches']} x {stage['micro_batch']} on each device{', with remat' * stage['remat']}"
    )
    yield "batch", f"{stage['batch']:,} windows of {stage['length']:,} bases, as {share}"
    parts = (
        f"{_size(stage['state_bytes'])} of weights and optimiser, {_size(stage['step_bytes'])} for the step"
    )
    yield "memory", f"{_size(stage['bytes_per_device'])} on each device: {parts}"
    yield "FLOPs", f"{stage['flops_per_step']:.3g} a step, without recomputation"
    for kind, total in stage["collectives"].items():
        yield kind, f"{_size(total['bytes_sent'])} from each device a step, in {total['count']:,} calls"
    if overflow := sum(total["bytes_sent"] for total in stage["overflow_collectives"].values()):
        yield "uneven routing", f"{_size(overflow)} more if every layer needs one more exchange"
    estimate = stage["estimate"]
    seconds = estimate["seconds_per_step"]
    yield (
        "time (ESTIMATE)",
        f"{_duration(seconds)} a step, {_duration(stage['steps'] * seconds)} for {stage['steps']:,} steps, "
        f"assuming {estimate['assumed_arithmetic_share']:.0%} of the peak FLOP/s "
        f"and {estimate['assumed_link_share']:.0%} of the links' rate",
    )
    yield "compiled in", f"{stage['compile_seconds']:.0f} s"
    yield "fits", f"{'yes' if stage['fits'] else 'NO'}: JAX may use {_size(usable_bytes)} of each card"
    if remedy := stage["remedy"]:
        options = " ".join(f"--set {key}={json.dumps(value)}" for key, value in remedy["settings"].items())
        needs = f"{_size(remedy['bytes_per_device'])} on each device"
        if remedy["fits"]:
            yield "fits with", f"{options} ({needs}, as compiled)"
        else:
            tried = f"{options} still takes {needs}; " if options else ""
            yield "no setting fits", f"{tried}lower data.length, or choose a larger card or a smaller model"


def _duration(seconds: float) -> str:
    """To two digits, which is more than an estimate knows."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{float(f'{seconds / length:.2g}'):,g} {unit}"
    return f"{float(f'{seconds:.2g}'):g} s"


def _size(count: float) -> str:
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 2**power:
            return f"{count / 2**power:,.1f} {unit}"
    return f"{count:.0f} bytes"
