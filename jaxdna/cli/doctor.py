"""`jaxdna doctor`."""

import dataclasses
from typing import Any

import typer

from jaxdna.cli.output import JsonOption, print_result, progress_bar, stdout


def doctor(as_json: JsonOption = False) -> None:
    """Show devices and backends, and check each kernel on this machine."""
    from jaxdna.tasks import doctor as task

    report = task.machine()
    kernels = task.kernels()
    report["kernels"] = {kernel.name: {**task.backends(kernel), "checks": []} for kernel in kernels}
    planned = [(kernel, *check) for kernel in kernels for check in task.planned_checks(kernel)]
    report["passed"] = True
    with progress_bar("Checking kernels", len(planned)) as advance:
        for kernel, backend, dtype in planned:
            advance(0, note=f"{kernel.name}, {backend}, {dtype}")
            outcome = task.check(kernel, backend, dtype)
            report["kernels"][kernel.name]["checks"].append(dataclasses.asdict(outcome))
            report["passed"] &= outcome.status != "failed"
            advance(note="")
    if as_json:
        print_result(report, as_json)
    else:
        _print_report(report)
    if not report["passed"]:
        raise typer.Exit(1)


def _print_report(report: dict[str, Any]) -> None:
    versions = {name: version or "not installed" for name, version in report["versions"].items()}
    cache = report["compilation_cache"] or "off"
    print_result({**versions, "devices": report["devices"], "compilation cache": cache}, as_json=False)
    for name, kernel in report["kernels"].items():
        stdout.print(f"\n{name}: uses {kernel['default'] or 'no backend, as the default one fails'}")
        for check in kernel["checks"]:
            line = "  {backend:<7} {dtype:<9} {status:<8} {detail}".format(**check)
            stdout.print(line, style="red" if check["status"] == "failed" else None)
        for backend, obstacle in kernel["unavailable"].items():
            stdout.print(f"  {backend:<7} cannot run: {obstacle}")
    stdout.print()
    for warning in report["warnings"]:
        stdout.print(f"Warning: {warning}", style="yellow")
    if report["passed"]:
        stdout.print("Every check passed.")
    else:
        stdout.print("Some checks failed. Choose a backend that passed, with --backend or execution.backend.")
