import gzip
import json

import pytest

from experiments import genomes, runs
from experiments.__main__ import main
from experiments.config import CONFIGS, SEEDS, names, read_experiment, run_config, training_flops
from experiments.report import look_up
from tests.api.samples import dna

SMALL = {
    "trinity": ["model.layers=1", "model.width=16", "model.feed_forward_width=16"],
    "ldarnet": ["model.layout=[t1, [t1], t1]", "model.widths=[8, 8]", "model.attention_heads=[1, 1]"],
    "hybridmoe": ["model.layers=1", "model.first_dense=0", "model.width=16"],
}


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Random bases under the real files' names."""
    monkeypatch.setenv("JAXDNA_CACHE", str(tmp_path / "cache"))
    bases = dna(2500)
    examples = [(dna(56, seed) + "TATAAAAG", seed % 2) for seed in range(40)]
    files = {
        file: f">17\n{bases}\n"
        for sets in (genomes.TRAINING, genomes.TESTING, {"": ["variants/hg19_brca_Npadded.fa.gz"]})
        for listed in sets.values()
        for file in listed
    }
    for file in ("EMP/H3K4me3/dev", "EMP/H3K4me3/test", "prom/prom_300_tata/train"):
        files[f"gue/{file}.csv.gz"] = "sequence,label\n" + "".join(f"{x},{y}\n" for x, y in examples)
    for task in ("human_enhancers_cohn", "human_nontata_promoters"):
        files[f"genomic_benchmarks/{task}/test.tsv.gz"] = "seq\tlabel\n" + "".join(
            f"{x}\t{y}\n" for x, y in examples
        )
    files["eukaryotes/dmelanogaster_1pct.gff3.gz"] = "".join(
        f"17\tx\texon\t{start}\t{start + 50}\t.\t+\t.\tParent=t\n" for start in range(1, 2400, 100)
    )
    files["variants/clinvar_20180701_brca1.vcf.gz"] = "".join(
        f"17\t{x}\t.\t{bases[x - 1]}\t{'AC'[bases[x - 1] == 'A'] * size}\t.\t.\tCLNSIG={label}\n"
        for x, size, label in zip(
            range(100, 108), [1] * 6 + [2] * 2, ["Benign", "Pathogenic"] * 4, strict=True
        )
    )
    for file, text in files.items():
        (tmp_path / "data" / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / file).write_bytes(gzip.compress(text.encode()))
    return tmp_path / "data"


@pytest.mark.parametrize("name", names())
def test_every_variant_differs_and_gets_the_same_compute(name):
    experiment = read_experiment(name)
    configs = [
        run_config(experiment, variant, 0) for variant in experiment.variants.values() if variant.trained
    ]
    assert len(set(configs)) == len(configs)
    for config in configs:
        assert training_flops(config) == pytest.approx(experiment.flops, rel=0.01)


def test_each_committed_result_belongs_to_a_config_as_it_stands():
    saved, found = CONFIGS.parent / "results", set()
    for experiment in map(read_experiment, names()):
        for run in (
            runs.Run(experiment, name, seed, saved) for name in experiment.variants for seed in SEEDS
        ):
            found |= {(run.folder.name, name) for name in run.results()}
    assert found == {(file.parent.name, file.stem.partition("-")[0]) for file in saved.glob("runs/*/*.json")}
    assert found


def test_no_genome_is_both_trained_and_tested_on():
    training, testing = (
        {file for files in x.values() for file in files} for x in (genomes.TRAINING, genomes.TESTING)
    )
    assert not training & testing


def test_an_experiment_resumes_and_shares_equal_runs(tmp_path, monkeypatch, capsys):
    calls = []

    def pretrain(run, data):
        calls.append((run.name, run.seed))
        if len(calls) == 5:
            raise KeyboardInterrupt
        (run.folder / "pretraining" / "model").mkdir(parents=True)
        return {"parameters": 10 * run.config.model.width}

    monkeypatch.setattr(runs.Run, "_pretrain", pretrain)
    monkeypatch.setattr(runs.jaxdna, "load", lambda folder: None)
    monkeypatch.setattr(runs.measures, "take", lambda *given: {"cross_entropy": 1 + given[-1] / 100})
    arguments = ["--data", "unused", "--out", str(tmp_path)]
    with pytest.raises(KeyboardInterrupt):
        main(["trinity-size", *arguments])
    main(["trinity-size", *arguments])
    assert calls[4] == calls[5] and len(set(calls)) == len(calls) - 1 == 3 * len(SEEDS)
    assert capsys.readouterr().out.count("| 1.010 ± 0.010 (3) ") == 3
    main(["trinity-ablation", *arguments, "--variants", "multi-window"])
    assert len(calls) == 10 and "9 measurements are still to be taken" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "variant", "settings"),
    [
        ("trinity-evolution", "evolutionary", ["run.data.length=64"]),
        ("ldarnet-boundaries", "learned", ["measures.histone.options={steps: 2, batch: 4}"]),
        ("hybridmoe-card", "trained", ["measures.clinvar.options.window=64"]),
    ],
)
def test_each_architectures_experiment_gives_all_its_figures(data, tmp_path, name, variant, settings):
    experiment = read_experiment(name)
    small = [f"run.{setting}" for setting in (*SMALL[experiment.recipe], "model.context=64", "data.batch=2")]
    options = [f"--set={setting}" for setting in (*small, *settings, "flops=1")]
    main([name, f"--data={data}", f"--out={tmp_path}", "--variants", variant, "--seeds", "1", *options])
    (results,) = json.loads((tmp_path / f"{name}.json").read_bytes())["variants"][variant]
    assert [panel.figure for panel in experiment.panels if look_up(results, panel.figure) is None] == []
    assert (tmp_path / f"{name}.png").stat().st_size > 5000
