import functools
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml

import jaxdna
from jaxdna.data.codons import CODONS, codons_of, encode, genetic_code, reverse_complement
from jaxdna.data.gene_labels import UNKNOWN, Labels, label_contig
from jaxdna.data.genes import Span
from jaxdna.errors import UserError
from jaxdna.tasks.genes.network import GENE_HEAD, START, by_strand, codon_scores, hide_tga
from jaxdna_train.genes.augmentation import augment, replacement_codons
from jaxdna_train.genes.config import AnnotatedGenome, Augmentation
from jaxdna_train.genes.examples import batches, label_genome
from jaxdna_train.genes.objective import label_losses
from jaxdna_train.genes.training import train_annotator
from jaxdna_train.metrics_log import read_rows
from tests.genes.samples import TINY_MODEL, gff, other_strand, random_genome

CODE = genetic_code(11)
GENOME = {"sequence": "genome.fa", "annotation": "genes.gff3"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDNA_CACHE", str(tmp_path / "cache"))
    text, genes = random_genome(0, genes=30)
    (tmp_path / "genome.fa").write_text(f">c\n{text}\n")
    (tmp_path / "genes.gff3").write_text(gff(genes))
    config = {"model": TINY_MODEL, "genomes": [GENOME], "stages": [{"batch": 4}], "save_every": 30}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    return tmp_path


def test_labels_count_codon_positions_from_each_strands_start():
    gene = "ATGAAACCCTAA"
    text = "TAGCCC" + gene + "C" + other_strand(gene) + "CCCCCC"
    genes = [Span("c", 6, 18, "+"), Span("c", 19, 31, "-")]
    forward, reverse = (Labels(*x) for x in label_contig(encode(text), genes, [], CODE))
    for track in (forward, reverse):
        assert track.phase.tolist() == [0] * 6 + [1, 2, 3] * 4 + [0] * 19
        assert (np.flatnonzero(track.start).tolist(), np.flatnonzero(track.stop).tolist()) == ([6], [15])
    assert np.flatnonzero(forward.frame).tolist() == [3, 6, 9, 12]


def test_doubtful_annotation_teaches_nothing_doubtful():
    text, (gene, pseudogene, cut, *_) = random_genome(3)
    cut = cut._replace(start=cut.start + 1)
    both = label_contig(encode(text), [gene, cut], [pseudogene], CODE)
    labels = Labels(*np.where(both[1, :, ::-1] != 0, both[1, :, ::-1], both[0]))
    assert set(labels.phase[pseudogene.start : pseudogene.stop]) == {UNKNOWN}
    assert set(labels.stop[pseudogene.start : pseudogene.stop]) == {0}
    assert set(labels.start[cut.start : cut.stop]) == {UNKNOWN}
    doubted = Labels(*label_contig(encode(text), [gene], [], CODE, trust_starts=False).swapaxes(0, 1))
    assert set(doubted.start.ravel()) == {UNKNOWN} and doubted.stop.sum() == 1 and not doubted.frame.any()


def test_augmentation_changes_the_bases_and_keeps_the_labels_true(folder):
    genome = label_genome(AnnotatedGenome(**GENOME), folder, 1536)
    batch, replacements = next(batches([genome], 32, 1536, 0.5, 0)), replacement_codons([genome.codon_counts])
    config = Augmentation(untouched=0, table_4=0.5, gaps=0.5, short=0.2)
    rewrite = jax.jit(jax.vmap(lambda row, key: augment(row, key, config, jnp.asarray(replacements))))
    examples = jax.device_get(rewrite(batch, jax.random.split(jax.random.key(0), 32)))
    tables, within = set(), set()
    for original, ids, bases, *fields in zip(batch["ids"], *examples[:2], *examples.labels, strict=True):
        table, labels = 4 if 5 in ids else 11, Labels(*fields)
        code, codons = genetic_code(table), codons_of(np.stack([bases, reverse_complement(bases)]))
        whole, inner = codons < 64, codons[(labels.phase == 1) & (labels.stop == 0)]
        assert code.starts[codons[whole & (labels.start == 1)]].all()
        assert code.stops[codons[whole & (labels.stop == 1)]].all()
        assert not code.stops[inner].any()
        assert 0.5 < max(np.mean(bases == x) for x in (original, reverse_complement(original))) < 1
        assert (ids == bases)[ids < 4].all()
        tables.add(table)
        within.update(inner)
    assert tables == {4, 11} and CODONS.index("TGA") in within


def test_table_4_is_shown_alike_on_both_strands():
    bases = encode("CTGACCTCAGTGG")
    assert hide_tga(bases).tolist() == [1, 3, 2, 5, 1, 1, 5, 1, 0, 2, 3, 2, 2]
    assert (hide_tga(reverse_complement(bases)) == reverse_complement(hide_tga(bases))).all()


def test_ranking_sees_only_the_rivals_in_a_genes_frame():
    labels = Labels(*np.zeros((5, 1, 2, 30), np.int32))
    labels.start[0, 0, 6], labels.frame[0, 0, 3:18:3] = 1, 7
    logits = np.full((1, 2, 6, 30), -30, np.float32)
    logits[0, 0, START, [3, 6, 7, 21]] = logits[0, 1, START, 9] = 0
    assert jax.jit(label_losses)(logits, labels)["ranking"] == pytest.approx(np.log(2), abs=1e-4)


def test_a_codons_score_gathers_its_three_bases_on_its_own_strand():
    logits = np.zeros((1, 9, 12), np.float32)
    logits[0, [2, 3, 4], [1, 2, 3]] = logits[0, [8, 7, 6], [7, 8, 9]] = 9
    coding = np.asarray(jax.jit(lambda x: codon_scores(by_strand(x)))(logits))[0, :, 0]
    assert np.argwhere(coding > 5).tolist() == [[0, 2], [1, 0]]


def test_mistakes_are_refused_before_anything_is_written(folder):
    for overrides, message in [
        ({"genomes": []}, "no genome to train on"),
        ({"stages.0.augmentation.gap": 0}, "did you mean 'gaps'"),
        ({"genomes": [GENOME, {"sequence": "absent.gb"}]}, "does not exist"),
        ({"stages.0.held_out": ["other.fa"]}, "held_out names 'other.fa'"),
    ]:
        with pytest.raises(UserError, match=message):
            train_annotator(folder / "config.yaml", folder / "run", data=folder, overrides=overrides)
    assert not (folder / "run").exists()
    with pytest.raises(UserError, match="left as it is"):
        train_annotator(folder / "config.yaml", folder, data=folder)


@pytest.mark.slow
def test_training_lowers_the_loss_and_is_not_repeated(folder):
    shutil.copy(folder / "genome.fa", folder / "copy.fa")
    overrides = {"stages.0.optimizer.learning_rate": 0.02, "stages.0.held_out": ["copy.fa"]}
    overrides["genomes"] = [GENOME, GENOME | {"sequence": "copy.fa"}]
    train = functools.partial(
        train_annotator, folder / "config.yaml", folder / "run", data=folder, overrides=overrides
    )
    result = train(steps=90)
    rows = list(read_rows(folder / "run" / "stage-1" / "metrics.jsonl"))
    assert [row["step"] for row in rows] == [30, 60, 90]
    assert rows[-1]["loss"] < 0.85 * rows[0]["loss"]
    assert set(result["stage-1"]["held_out"]["copy.fa"]) == {"exact", "75%", "stop"}
    assert jaxdna.load(folder / "run").head.config == GENE_HEAD
    assert train(steps=90) == {"out": str(folder / "run")}
    with pytest.raises(UserError, match="other settings"):
        train(steps=91)
