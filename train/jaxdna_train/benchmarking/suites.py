"""Each suite's tasks, protocol and published figures."""

import dataclasses
from collections.abc import Mapping

from jaxdna.errors import UserError


@dataclasses.dataclass(frozen=True)
class Suite:
    name: str
    title: str
    metric: str
    protocol: Mapping[str, int]
    """The seeds or folds over which a score is the mean."""
    sources: tuple[str, ...]
    published: Mapping[str, tuple[float | None, ...]]
    """For each task's folder, a figure from each source, as far as we have them."""
    other_metrics: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def metric_of(self, task: str) -> str:
        return self.other_metrics.get(task, self.metric)

    def figures(self, task: str) -> dict[str, float | None]:
        return dict.fromkeys(self.sources) | dict(zip(self.sources, self.published[task], strict=False))


_YEAST_MARKS = (
    "H3",
    "H3K14ac",
    "H3K36me3",
    "H3K4me1",
    "H3K4me2",
    "H3K4me3",
    "H3K79me3",
    "H3K9ac",
    "H4",
    "H4ac",
)

# The figures are from table 4 of the DNABERT-2 paper (arXiv 2306.15006).
GUE = Suite(
    name="gue",
    title="GUE",
    metric="mcc",
    other_metrics={"virus/covid": "f1"},
    protocol={"seeds": 3},
    sources=("DNABERT-2", "NT-2.5B"),
    published={
        "prom/prom_core_all": (0.694, 0.703),
        "prom/prom_core_notata": (0.680, 0.716),
        "prom/prom_core_tata": (0.742, 0.730),
        "prom/prom_300_all": (),
        "prom/prom_300_notata": (),
        "prom/prom_300_tata": (0.716, 0.794),
        "tf/0": (0.720, 0.666),
        "tf/1": (0.761, 0.703),
        "tf/2": (0.665, 0.587),
        "tf/3": (),
        "tf/4": (0.774, 0.693),
        "mouse/0": (0.568, 0.633),
        "mouse/1": (),
        "mouse/2": (0.793, 0.715),
        "mouse/3": (),
        "mouse/4": (0.527, 0.471),
        "splice/reconstructed": (),
        **{f"EMP/{mark}": () for mark in _YEAST_MARKS},
        "virus/covid": (),
    },
)

# The first three are from table 1 of the Caduceus paper (arXiv 2403.03234), the last from HybridMoE's card.
GENOMIC_BENCHMARKS = Suite(
    name="genomic-benchmarks",
    title="Genomic Benchmarks",
    metric="accuracy",
    protocol={"folds": 5},
    sources=("CNN", "HyenaDNA", "Caduceus-Ph", "HybridMoE-probe"),
    published={
        "demo_coding_vs_intergenomic_seqs": (0.892, 0.904, 0.915, 0.891),
        "demo_human_or_worm": (0.942, 0.964, 0.973, 0.941),
        "drosophila_enhancers_stark": (None, None, None, 0.655),
        "dummy_mouse_enhancers_ensembl": (0.715, 0.780, 0.754),
        "human_enhancers_cohn": (0.702, 0.729, 0.747, 0.734),
        "human_enhancers_ensembl": (0.744, 0.849, 0.893, 0.739),
        "human_ensembl_regulatory": (0.872, 0.869, 0.872),
        "human_nontata_promoters": (0.861, 0.944, 0.946, 0.850),
        "human_ocr_ensembl": (0.698, 0.783, 0.828, 0.668),
    },
)

# From LDARNet's authors (arXiv 2606.04552 and their released results): the learning rate, the test rows,
# and the MCC of LDARNet, of the best other model under 300M parameters, and of the best of any size.
_ORIGINAL = {
    "H3": (1e-4, 1497, (0.817, 0.794, 0.806)),
    "H4": (5e-5, 1461, (0.812, 0.799, 0.815)),
    "H3K9ac": (1e-4, 2779, (0.646, 0.586, 0.612)),
    "H3K14ac": (1e-4, 3305, (0.640, 0.608, 0.608)),
    "H4ac": (2e-4, 3410, (0.657, 0.585, 0.592)),
    "H3K4me1": (2e-4, 3168, (0.595, 0.512, 0.553)),
    "H3K4me2": (2e-4, 3069, (0.542, 0.455, 0.455)),
    "H3K4me3": (2e-4, 3680, (0.602, 0.550, 0.550)),
    "H3K36me3": (1e-4, 3488, (0.687, 0.614, 0.657)),
    "H3K79me3": (1e-4, 2884, (0.695, 0.682, 0.682)),
    "promoter_all": (1e-4, 5920, (0.943, 0.945, 0.962)),
    "promoter_no_tata": (2e-4, 5299, (0.944, 0.944, 0.962)),
    "promoter_tata": (1e-4, 621, (0.915, 0.920, 0.948)),
    "enhancers": (2e-5, 400, (0.543, 0.525, 0.580)),
    "enhancers_types": (5e-5, 400, (0.442, 0.433, 0.477)),
    "splice_sites_all": (2e-4, 3000, (0.958, 0.953, 0.978)),
    "splice_sites_acceptors": (2e-4, 2218, (0.915, 0.935, 0.981)),
    "splice_sites_donors": (2e-4, 2198, (0.933, 0.930, 0.978)),
}
LDARNET_RATES = {task: rate for task, (rate, _, _) in _ORIGINAL.items()}

# The training and test rows, from the dataset's card.
_REVISED = {
    "H2AFZ": (30_000, 3000),
    "H3K27ac": (30_000, 1616),
    "H3K27me3": (30_000, 3000),
    "H3K36me3": (30_000, 3000),
    "H3K4me1": (30_000, 3000),
    "H3K4me2": (30_000, 2138),
    "H3K4me3": (30_000, 776),
    "H3K9ac": (23_274, 1004),
    "H3K9me3": (27_438, 850),
    "H4K20me1": (30_000, 2270),
    "promoter_all": (30_000, 1584),
    "promoter_no_tata": (30_000, 1372),
    "promoter_tata": (5062, 212),
    "enhancers": (30_000, 3000),
    "enhancers_types": (30_000, 3000),
    "splice_sites_all": (30_000, 3000),
    "splice_sites_acceptors": (30_000, 3000),
    "splice_sites_donors": (30_000, 3000),
}

NT = Suite(
    name="nt",
    title="the original Nucleotide Transformer tasks",
    metric="mcc",
    protocol={"folds": 10},
    sources=("LDARNet-110M", "best-other-under-300M", "best-other"),
    published={task: figures for task, (_, _, figures) in _ORIGINAL.items()},
)
NT_REVISED = Suite(
    name="nt-revised",
    title="the revised Nucleotide Transformer tasks",
    metric="mcc",
    protocol={"folds": 10},
    sources=(),
    published=dict.fromkeys(_REVISED, ()),
)

SUITES = {suite.name: suite for suite in (GUE, GENOMIC_BENCHMARKS, NT, NT_REVISED)}
OTHER_EDITION = {NT.name: NT_REVISED, NT_REVISED.name: NT}
"""The two editions give thirteen names to tasks with different data."""


def find_suite(name: str) -> Suite:
    suite = SUITES.get(name.lower().replace("_", "-"))
    if suite is None:
        raise UserError(f"unknown suite {name!r}; choose one of {', '.join(SUITES)}")
    return suite


def edition_of(task: str, train_rows: int, test_rows: int) -> Suite | None:
    """The edition of the Nucleotide Transformer tasks in which this task has these sizes."""
    if _REVISED.get(task) == (train_rows, test_rows):
        return NT_REVISED
    return NT if task in _ORIGINAL and _ORIGINAL[task][1] == test_rows else None
