"""Each command gives the clean file's result for each form of each kind of file that it reads."""

import dataclasses
import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import jaxdna
from jaxdna.cli import COMMANDS
from jaxdna.models import ARCHITECTURES
from jaxdna.models.head import Head, HeadConfig
from jaxdna.tasks.genes.network import GENE_HEAD
from jaxdna_train import pretraining
from tests.api.samples import dna
from tests.cli.conftest import jaxdna_command  # noqa: F401
from tests.data.conftest import cache  # noqa: F401
from tests.data.helpers import fasta_text
from tests.forms import writers
from tests.genes.samples import gff, random_genome
from tests.supervised.samples import gc_examples
from tests.tasks.test_boundaries import MODEL as CUTTER
from tests.train import stand_in

_TEXT, _SPANS = random_genome(0, genes=3)
RECORDS = [("chr17", _TEXT), ("chrM", f"{dna(40)}NN{dna(30)}")]
GENES = [span._replace(contig="chr17") for span in _SPANS]
SPLITS = {
    split: sorted(zip(*gc_examples(count, seed), strict=True), key=lambda row: row[1])
    for seed, (split, count) in enumerate({"train": 16, "dev": 8, "test": 8}.items())
}
FORMS = {
    "sequences": {name: (write, RECORDS) for name, write in writers.SEQUENCES.items()},
    "dataset": {name: (write, SPLITS) for name, write in writers.DATASETS.items()},
    "regions": {name: (write, GENES) for name, write in writers.REGIONS.items()},
    "annotation": {name: (write, GENES, RECORDS) for name, write in writers.ANNOTATIONS.items()},
}

_ANNOTATOR = "train-annotator genes.yaml --steps 2 --out out"
_FITTING = "--set steps=2 --set evaluations=1 --set batch=8 --out out"
# The forms of VCF, which only `score` reads, are in tests/variants.
QUICK = {
    "sequences": [
        "prepare {} --out out",
        "evaluate base {}",
        "embed base {} --out out.parquet",
        "predict tuned {} --out out.tsv",
        "score base variants.vcf --reference {} --out out.tsv",
        "score base {} --window 16 --out out.tsv",
        "fill base {} --out out.tsv",
        "mutagenesis base {} --region MT --out out.tsv",
        "boundaries cutter {} --out out.bed",
        "annotate {} --model finder --out out.gff3",
    ],
    "dataset": ["probe base {} --draws 0"],
    "regions": [
        "evaluate base genome.fa --regions {}",
        "embed base genome.fa --regions {} --out out.parquet",
        "predict tuned genome.fa --regions {} --out out.tsv",
        "fill base genome.fa --regions {} --out out.tsv",
        "mutagenesis base genome.fa --regions {} --window 16 --out out.tsv",
        "boundaries cutter genome.fa --regions {} --out out.bed",
    ],
    "annotation": [
        "boundaries cutter genome.fa --sites {}",
        "annotate genome.fa --model finder --truth {} --out out.gff3",
    ],
}
TRAINING = {
    "sequences": [
        "pretrain run.yaml --data {} --out out",
        f"{_ANNOTATOR} --genome {{}} --annotation genes.gff3",
    ],
    "dataset": [f"finetune base {{}} {_FITTING}", f"benchmark base gue suite --seeds 1 {_FITTING}"],
    "annotation": [f"{_ANNOTATOR} --genome genome.fa --annotation {{}}"],
}
_NOT_RESULTS = {"seconds", "time", "bases_per_second", "mfu"}


@pytest.fixture(scope="module")
def models():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ARCHITECTURES, "stand-in", stand_in.ENTRY["stand-in"])
        base = jaxdna.create(stand_in.StandInConfig(context=384))
        tuned = Head.random(HeadConfig(task="classes", labels=("a", "b")), base.variables)
        finder = Head.random(GENE_HEAD, base.variables)
        finder.params["bias"][:] = np.tile([-3, 2, 2, 2, 3, 3], 2)
        heads = {"tuned": tuned, "finder": finder}
        yield {"base": base, "cutter": CUTTER} | {
            k: dataclasses.replace(base, head=v) for k, v in heads.items()
        }


@pytest.fixture
def run(jaxdna_command, models, monkeypatch, tmp_path):  # noqa: F811
    """Runs a command line on the given files, in a new folder. Returns its status, result and errors."""
    monkeypatch.setattr(jaxdna, "load", lambda name, **_: models[name])
    monkeypatch.setattr(pretraining, "plot_loss", lambda rows, path: None)
    beside = {
        "genome.fa": fasta_text(RECORDS),
        "genes.gff3": gff(GENES),
        "variants.vcf": f"17\t9\t.\t{_TEXT[8:11]}\t{_TEXT[8]},GGGG\nMT\t40\t.\t{RECORDS[1][1][39]}\tA,T\n",
        "genes.yaml": "model: {architecture: stand-in, context: 384}\nstages: [{batch: 2}]\n",
        "run.yaml": "model: {architecture: stand-in}\ndata: {batch: 4}\noptimizer: {steps: 2}\n",
    }

    def run(line, files):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        if " suite " in line:
            files = {name.replace("in/", "suite/tf/0/", 1): content for name, content in files.items()}
        for name, content in (beside | files).items():
            if content is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        monkeypatch.chdir(folder)
        given, before = next(iter(files)).partition("/")[0], set(Path().rglob("*"))
        status, output, errors = jaxdna_command(*shlex.split(line.format(given)), "--json")
        written = {
            file for file in set(Path().rglob("*")) - before if file.is_file() and file.suffix != ".lock"
        }
        assert all(file.parts[0].startswith("out") for file in written)
        results = {
            str(file): file.read_bytes()
            for file in written
            if len(file.parts) == 1 or file.suffix in (".safetensors", ".bin")
        }
        report = json.loads(
            output.replace(str(folder), "").replace(f'"{given}"', '"in"') or "{}", object_hook=_untimed
        )
        return status, (report, results), errors

    return run


def _untimed(report):
    return {key: value for key, value in report.items() if key not in _NOT_RESULTS}


def _cases(lines, *marks):
    return [
        pytest.param(kind, line, marks=marks, id=f"{kind}: {line}") for kind in lines for line in lines[kind]
    ]


CASES = _cases(QUICK) + _cases(TRAINING, pytest.mark.slow)


def test_no_command_that_reads_data_is_left_out():
    covered = {case.values[1].split()[0].replace("-", "_") for case in CASES}
    assert {command.__name__ for command in COMMANDS} - covered == {"plan", "convert", "doctor"}


@pytest.mark.parametrize(("kind", "line"), CASES)
def test_each_form_gives_the_clean_result(run, kind, line):
    forms = FORMS[kind]
    if line.startswith(_ANNOTATOR):
        # Each run compiles anew, and `annotate` takes every form through the same readers.
        forms = {form: forms[form] for form in ("clean", "genbank")}
    found = {form: run(line, write(*content)) for form, (write, *content) in forms.items()}
    assert {form: errors for form, (status, _, errors) in found.items() if status} == {}
    clean = found["clean"][1]
    assert clean[0].get("genes") != 0
    for form, (_, result, _) in found.items():
        assert result == clean, form


@pytest.mark.parametrize("line", QUICK["sequences"] + TRAINING["sequences"])
def test_what_is_no_dna_gets_its_cause_and_no_output(run, line):
    for files, cause in writers.BAD_SEQUENCES.values():
        status, (_, written), errors = run(line, files)
        assert (status, written) == (1, {}) and cause in errors and next(iter(files)) in errors


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        (kind, line)
        for lines in (QUICK, TRAINING)
        for kind in ("regions", "annotation")
        for line in lines.get(kind, ())
    ],
)
def test_a_wrong_assembly_is_named(run, kind, line):
    write, genes, *records = FORMS[kind]["clean"]
    for wrong in ({"contig": "scaffold9"}, {"start": 9_000, "stop": 9_300}):
        status, (_, written), errors = run(line, write([gene._replace(**wrong) for gene in genes], *records))
        assert (status, written) == (1, {}) and "assembly" in errors


@pytest.mark.parametrize(
    "line",
    [line for line in QUICK["sequences"] if line.startswith(("fill", "bound", "annot")) or "--re" in line],
)
def test_duplicate_ids_are_refused_where_positions_would_be_ambiguous(run, line):
    status, (_, written), errors = run(line, {"in.fa": fasta_text(RECORDS * 2)})
    assert (status, written) == (1, {}) and "duplicate id" in errors
