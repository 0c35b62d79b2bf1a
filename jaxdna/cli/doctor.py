"""`jaxdna doctor`."""

from typing import Any

import typer

from jaxdna.cli.output import JsonOption, print_result, progress_bar, stderr, stdout


def doctor(as_json: JsonOption = False) -> None:
    """Show devices and backends, and check each kernel on this machine."""
    from jaxdna.tasks import doctor as task

    report = task.machine()
    if not as_json:
        _print_machine(report)
    stderr.print("Compiling and checking each kernel; the first time, this can take a few minutes.")
    kernels = task.kernels()
    with progress_bar("Checks", sum(len(task.planned_checks(kernel)) for kernel in kernels)) as advance:
        report["kernels"] = task.examine(kernels, advance)
    checks = [check for kernel in report["kernels"].values() for check in kernel["checks"]]
    report["passed"] = all(check["status"] != "failed" for check in checks)
    if as_json:
        print_result(report, as_json)
    else:
        _print_kernels(report)
    if not report["passed"]:
        raise typer.Exit(1)


def _print_machine(report: dict[str, Any]) -> None:
    versions = {name: version or "not installed" for name, version in report["versions"].items()}
    cache = report["compilation_cache"] or "off"
    print_result({**versions, "devices": report["devices"], "compilation cache": cache}, as_json=False)
    for warning in report["warnings"]:
        stdout.print(f"Warning: {warning}", style="yellow")


def _print_kernels(report: dict[str, Any]) -> None:
    for name, kernel in report["kernels"].items():
        stdout.print(f"\n{name}: uses {kernel['default'] or 'no backend, as the default one fails'}")
        for check in kernel["checks"]:
            line = "  {backend:<7} {dtype:<9} {status:<8} {detail}".format(**check)
            stdout.print(line, style="red" if check["status"] == "failed" else None)
        for backend, obstacle in kernel["unavailable"].items():
            stdout.print(f"  {backend:<7} cannot run: {obstacle}")
    if report["passed"]:
        stdout.print("\nEvery check passed.")
    else:
        stdout.print(
            "\nSome checks failed. Choose a backend that passed, with --backend or execution.backend."
        )
