"""The table of docs/clusters.md: the three large presets, compiled for 16 and for 256 A100s.

    python -m benchmarks.planning [PRESET ...] [--gpus 16 256]

It needs the `plan` extra and no GPU.
"""

import argparse

import jaxdna

# The windows of a step on 16 GPUs, and what else differs from the preset.
RUNS = {
    "hybridmoe-1.2b": (576, {}),
    "trinity-1b": (16, {"data.length": 102_400, "execution.remat": True}),
    "ldarnet-110m": (1536, {}),
}
KINDS = ("all-gather", "reduce-scatter", "all-reduce", "all-to-all")
COLUMNS = (
    "Preset",
    "GPUs",
    "Mesh",
    "Bases",
    "Batch",
    "Micro-batch",
    "Memory",
    "Fits",
    "PFLOP",
    *KINDS,
    "Estimate",
)


def row(preset, gpus):
    batch, overrides = RUNS[preset]
    plan = jaxdna.plan(preset, f"{gpus}xa100", overrides={**overrides, "data.batch": batch * gpus // 16})
    [stage] = plan["stages"]
    sent = {kind: f"{total['bytes_sent'] / 2**30:.2f}" for kind, total in stage["collectives"].items()}
    return (
        f"`{preset}`",
        gpus,
        ", ".join(map(str, stage["mesh"].values())),
        f"{stage['length']:,}",
        f"{stage['batch']:,}",
        f"{stage['micro_batch']}{', remat' * stage['remat']}",
        f"{stage['bytes_per_device'] / 2**30:.1f}",
        "yes" if stage["fits"] else "no",
        f"{stage['flops_per_step'] / 1e15:.1f}",
        *(sent.get(kind, 0) for kind in KINDS),
        f"{stage['estimate']['seconds_per_step']:.2g} s",
    ), stage["compile_seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    parser.add_argument("--gpus", nargs="+", type=int, default=[16, 256])
    options = parser.parse_args()
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    times = []
    for preset in options.presets:
        for gpus in options.gpus:
            cells, seconds = row(preset, gpus)
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
            times.append(f"{preset} for {gpus} GPUs: traced and compiled in {seconds:.0f} s")
    print("", *times, sep="\n")


if __name__ == "__main__":
    main()
