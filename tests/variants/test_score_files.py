import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import jaxdna
from jaxdna.data.variant_labels import verdict
from jaxdna.tasks import bootstrap
from tests.api.samples import dna
from tests.variants.samples import GENOME, HEADER, at, other, read_tsv, snvs, vcf_text

VARIANTS = [*snvs([150, 7, 90]), ("chr1", 103, "CAC", "C,CACAC,*"), *snvs([3], "chrM")]
CLEAN = vcf_text(VARIANTS)
SCORE = ("score", "in.vcf", "--reference", "genome.fa", "--out")


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setitem(bootstrap.intervals.__kwdefaults__, "draws", 20)


def table_text(variants, delimiter=",", **columns):
    rows = [("Chromosome", "Position", "REF", "ALT", *columns)]
    rows += [(*variant, *cells) for variant, *cells in zip(variants, *columns.values(), strict=True)]
    return "".join(delimiter.join(f'"{cell}"' for cell in row) + "\r\n" for row in rows)


def as_bcf(text):
    import pysam

    Path("source.vcf").write_text(text.replace("#CHROM", "##contig=<ID=chr1>\n##contig=<ID=chrM>\n#CHROM"))
    with (
        pysam.VariantFile("source.vcf") as source,
        pysam.VariantFile("x.bcf", "wb", header=source.header) as out,
    ):
        for record in source:
            out.write(record)
    return Path("x.bcf").read_bytes()


FORMS = {
    "gzip": lambda: gzip.compress(CLEAN.encode()),
    "bcf": lambda: as_bcf(CLEAN),
    "windows": lambda: ("\ufeff" + CLEAN.replace("\n", "\r\n\r\n").rstrip()).encode(),
    "spaces": lambda: CLEAN.replace("\t", "  ").encode(),
    "five columns and no header": lambda: CLEAN.removeprefix(HEADER).replace("\t.\t.\t.", "").encode(),
    "other names": lambda: CLEAN.replace("chr1", "1").replace("chrM", "MT").encode(),
    "through a spreadsheet": lambda: (
        CLEAN.replace("C,CACAC,*", '"C,CACAC,*"').replace("v4.2", 'v4.2\t\t\n"##a=<b,""c"">"').encode()
    ),
    "table": lambda: table_text(VARIANTS, ";").encode("utf-8-sig"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_variants_gives_the_clean_result(command, model, form):
    Path("input").write_bytes(FORMS[form]())
    assert command("score", "input", "--reference", "genome.fa", "--out", "out.tsv")[0] == 0
    rows, expected = read_tsv(Path("out.tsv")), jaxdna.score(model, VARIANTS, GENOME)["table"]
    assert list(rows[0]) == ["chrom", "pos", "ref", "alt", "score", "status"]
    assert [row["alt"] for row in rows] == list(expected["alt"])
    np.testing.assert_allclose([float(row["score"] or "nan") for row in rows], expected["score"], rtol=1e-6)


def test_a_vcf_keeps_its_header_and_records_and_htslib_reads_it(command):
    import pysam

    meta = b'##fileformat=VCFv4.2\n##contig=<ID=chr1>\n##INFO=<ID=X,Number=1,Type=String,Description="x">\n'
    meta += b'##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
    columns = b"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ta\tb\n"
    records = b"chr1\t103\trs1\tCAC\tC,*\t1.50\tPASS\tX=caf\xe9\tGT\t0|1\t./.\n"
    records += b"chr1\t100\t.\tG\t.\t.\t.\t.\tGT\t0\t0\n"
    Path("in.vcf").write_bytes(meta + columns + records)
    assert command(*SCORE, "out.vcf.gz")[0] == 0
    written = gzip.decompress(Path("out.vcf.gz").read_bytes())
    with pysam.VariantFile("out.vcf.gz") as file:
        info = next(file).info
        assert info["JAXDNA_STATUS"] == ("ok", "spanning_deletion")
        score, missing = info["JAXDNA_SCORE"]
    assert score and missing is None
    added = written[written.index(b";JAXDNA_SCORE=") :].partition(b"\t")[0]
    assert written.startswith(meta) and written.replace(added, b"").endswith(columns + records)

    assert command("score", "out.vcf.gz", "--reference", "genome.fa", "--out", "again.vcf")[0] == 0
    assert Path("again.vcf").read_bytes() == written


def shifted():
    return [(contig, pos + 1, ref, alt) for contig, pos, ref, alt in snvs(range(1, 40))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (HEADER.encode(), "is empty"),
        (CLEAN.encode()[:-7], "cut off in the middle of line 7"),
        (gzip.compress(CLEAN.encode())[:-20], "cut off"),
        (CLEAN.replace("\t90\t", "\t9E+01\t").encode(), "line 5: "),
        (CLEAN.replace("chr", "scaffold").encode(), "none is in genome.fa (which has 'chr1', 'chrM')"),
        (vcf_text(shifted()).encode(), "wrong assembly"),
        (vcf_text([("chr1", 10**7 + i, "A", "C") for i in range(10)]).encode(), "wrong assembly"),
        (vcf_text([(c, p, alt, ref) for c, p, ref, alt in snvs(range(1, 12))]).encode(), "may be swapped"),
    ],
    ids=range(9),
)
def test_a_bad_vcf_gets_one_message_and_no_output(command, content, message):
    Path("in.vcf").write_bytes(content)
    status, _, errors = command(*SCORE, "out.tsv")
    assert status == 1 and message in errors and "in.vcf" in errors
    assert not Path("out.tsv").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*SCORE, "in.vcf"), "one of the inputs"),
        ((*SCORE, "out.xlsx"), ".tsv"),
        ((*SCORE, "out.tsv", "--window", 4), "window must be"),
        ((*SCORE, "out.tsv", "--label-column", "SIG"), "no record has 'SIG'"),
        (("score", "in.vcf", "--out", "out.tsv"), "--reference"),
        (("score", "genome.fa", "--reference", "genome.fa", "--out", "out.tsv"), "chrom, pos"),
    ],
)
def test_mistaken_options_are_refused(command, arguments, message):
    Path("in.vcf").write_text(CLEAN)
    status, _, errors = command(*arguments)
    assert status == 1 and message in errors
    assert Path("in.vcf").read_text() == CLEAN


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("Pathogenic/Likely_pathogenic", 1),
        ("Pathogenic,_low_penetrance|risk_factor", 1),
        ("Likely benign", 0),
        ("Conflicting_classifications_of_pathogenicity", np.nan),
        ("Benign|Pathogenic", np.nan),
        ("Uncertain_significance/Likely_benign", np.nan),
        ("not_provided", np.nan),
    ],
)
def test_clinvars_terms(text, label):
    np.testing.assert_equal(verdict(text), label)


def scored(command, *arguments):
    status, output, errors = command("score", *arguments, "--out", "out.tsv", "--json")
    assert status == 0, errors
    return json.loads(output), np.array([float(row["score"]) for row in read_tsv(Path("out.tsv"))])


def test_clnsig_gives_areas_with_intervals(command):
    verdicts = ["Benign", "Pathogenic", "Uncertain_significance"] * 5
    Path("in.vcf").write_text(
        vcf_text(snvs(range(1, 16)), [f"CLNSIGCONF=Benign;CLNSIG={v}" for v in verdicts])
    )
    result, scores = scored(command, "in.vcf", "--reference", "genome.fa")
    scores = scores.reshape(5, 3)[:, :2].ravel()
    assert result["auroc"] == metrics.roc_auc_score([0, 1] * 5, scores)
    assert result["auprc"] == metrics.average_precision_score([0, 1] * 5, scores)
    assert result["labelled"] == 10 and len(result["intervals"]["auprc"]) == 2


@pytest.mark.parametrize("by", ["site", "id", "own column", "info"])
def test_measurements_give_spearman(command, by):
    variants, values = snvs(range(1, 16)), np.random.default_rng(0).normal(size=15).round(2)
    Path("in.vcf").write_text(vcf_text(variants, [f"FIT={value}" for value in values]))
    commas = [str(value).replace(".", ",") for value in values]
    Path("own.csv").write_text(table_text(variants, ";", Fitness=commas))
    Path("site.csv").write_text(table_text(variants[::-1], fitness=values[::-1]).replace("chr1", "1"))
    Path("id.tsv").write_text("ID\tgrowth\n" + "".join(f"v{i}\t{values[i - 1]}\n" for i in range(15, 0, -1)))
    arguments = {
        "site": ("in.vcf", "--labels", "site.csv"),
        "id": ("in.vcf", "--labels", "id.tsv", "--label-column", "growth"),
        "own column": ("own.csv",),
        "info": ("in.vcf", "--label-column", "FIT"),
    }
    result, scores = scored(command, *arguments[by], "--reference", "genome.fa")
    assert result["spearman"] == pytest.approx(stats.spearmanr(values, scores).statistic)


def test_labels_that_cannot_be_used_are_reported(command):
    Path("in.vcf").write_text(CLEAN)
    Path("labels.csv").write_text("id,label\nv7,1\nv90,0\nv103,1\nv999,0\n")
    assert "2 of the 4 labels match no" in command(*SCORE, "out.tsv", "--labels", "labels.csv")[2]
    Path("labels.csv").write_text("id,label\nv7,0.3\nv90,no\nv150,1.5\n")
    assert "row 3 has 'no'" in command(*SCORE, "out.tsv", "--labels", "labels.csv")[2]


def test_two_labels_for_one_variant_are_refused(command):
    Path("in.vcf").write_text(CLEAN)
    Path("labels.csv").write_text("id,label\nv7,1\nv90,0\nv7,0\n")
    assert "labels.csv: row 4 is a duplicate" in command(*SCORE, "out.tsv", "--labels", "labels.csv")[2]


def test_a_table_of_mutants_is_compared_with_its_measurements(command):
    wild = dna(20)
    mutants = [wild[:i] + other(wild[i]) + wild[i + 1 :] for i in range(8)]
    rows = [f"=m{i},{mutant},{i * i % 11 if i else 'NA'}\n" for i, mutant in enumerate(mutants)]
    Path("mutants.csv").write_text("name,mutated_sequence,DMS_score\n" + "".join(rows))
    result, scores = scored(command, "mutants.csv")
    assert result["spearman"] == pytest.approx(
        stats.spearmanr(np.arange(1, 8) ** 2 % 11, scores[1:]).statistic
    )
    assert read_tsv(Path("out.tsv"))[0]["id"] == "'=m0"

    Path("mutants.fa").write_text(
        "".join(f">=m{i} 1 of CAT gene\n{mutant}\n" for i, mutant in enumerate(mutants))
    )
    assert scored(command, "mutants.fa", "--labels", "mutants.csv")[0]["spearman"] == result["spearman"]


def test_a_wrong_ref_is_explained(command):
    Path("in.vcf").write_text(vcf_text([*VARIANTS, ("chr1", 100, "T", at("chr1", 100))]))
    status, _, errors = command(*SCORE, "out.parquet")
    assert status == 0 and "may be swapped" in errors
    assert "line 8: chr1:100 has REF T, but the reference has G" in errors


def test_all_of_clinvars_brca1_records_are_accounted_for(model, real_data):
    folder = real_data / "variants"
    result = jaxdna.score(model, folder / "clinvar_20180701_brca1.vcf.gz", folder / "hg19_brca_Npadded.fa.gz")
    assert (result["records"], result["status"]) == (1041, {"ok": 1041})
    assert np.isfinite(result["table"]["score"]).sum() == 1041
    assert (result["labelled"], result["damaging"]) == (585, 405)


def test_the_worm_vcfs_faults_are_named(command, real_data):
    variants, genome = (
        real_data / "variants/celegans_1pct.vcf.gz",
        real_data / "eukaryotes/celegans_1pct.fa.gz",
    )
    status, output, errors = command("score", variants, "--reference", genome, "--out", "out.vcf", "--json")
    assert status == 0 and json.loads(output)["status"] == {"ok": 8703, "ref_mismatch": 10}
    assert "has no header" in errors and "in 10, REF is the reference's other strand" in errors
    assert errors.count("but the reference has") == 10 and "line 1,397: I:147301 has REF C" in errors
    assert Path("out.vcf").read_text().startswith("##fileformat=VCFv4.2\n##contig=<ID=I>\n")
