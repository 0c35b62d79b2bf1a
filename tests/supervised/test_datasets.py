import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.model_selection import KFold

from jaxdna import UserError
from jaxdna.data.datasets import describe, open_dataset
from jaxdna.data.labels import parse_labels
from jaxdna.data.splits import Example
from tests.api.samples import reverse_complement
from tests.supervised.samples import gc_examples, write_csv

SPLITS = {"train": gc_examples(20, 0), "dev": gc_examples(6, 1), "test": gc_examples(6, 2)}


def as_tables(folder, split, sequences, labels):
    write_csv(folder / f"{split.replace('dev', 'Validation')}.csv", sequences, labels, ("Seq", "Class"))


def as_shards(folder, split, sequences, labels):
    (folder / "data").mkdir(exist_ok=True)
    for number, rows in enumerate((slice(2), slice(2, None))):
        table = pa.table({"seq": sequences[rows], "label": labels[rows]})
        pq.write_table(table, folder / "data" / f"{split}-0000{number}-of-00002-3fa8.parquet")


def as_fasta(folder, split, sequences, labels):
    (folder / f"{split}.fna").write_text("".join(map(">a|b|{1}\n{0}\n".format, sequences, labels)))


def as_class_folders(folder, split, sequences, labels):
    for number, (sequence, label) in enumerate(zip(sequences, labels, strict=True)):
        (folder / split / label).mkdir(parents=True, exist_ok=True)
        (folder / split / label / f"{number}.txt").write_text(sequence)


def as_class_files(folder, split, sequences, labels):
    (folder / split).mkdir()
    for sequence, label in zip(sequences, labels, strict=True):
        with (folder / split / f"{label}.fa").open("a") as file:
            file.write(f">x\n{sequence}\n")


def as_one_table(folder, split, sequences, labels):
    with (folder / "all.tsv").open("a") as file:
        file.write(
            "split\tsequence\tlabel\n" + "".join(map(f"{split}\t{{}}\t{{}}\n".format, sequences, labels))
        )


@pytest.mark.parametrize(
    "write", [as_tables, as_shards, as_fasta, as_class_folders, as_class_files, as_one_table]
)
def test_every_layout_gives_the_same_examples(tmp_path, write):
    for split, examples in SPLITS.items():
        write(tmp_path, split, *examples)
    (dataset,) = open_dataset(tmp_path)
    assert (dataset.task, dataset.labels, dataset.held_out) == ("classes", ("poor", "rich"), ())
    for name, split in dataset.splits.items():
        found = {text: dataset.labels[k] for text, k in zip(split.sequences, split.targets, strict=True)}
        assert found == dict(zip(*SPLITS[name], strict=True))


def labels_of(cells, task=None):
    return parse_labels([Example("ACGT", {"y": cell}, f"f: row {i}") for i, cell in enumerate(cells)], task)


@pytest.mark.parametrize(
    ("cells", "task", "names", "targets"),
    [
        (["1.0E+01", "2.0", "2", "2,00"], "classes", ("2", "10"), [1, 0, 0, 0]),
        (["enhancer", "non-enhancer", "Enhancer"], "classes", ("non-enhancer", "enhancer"), [1, 0, 1]),
        (["e\u0301t", "\u00e9t", "x"], "classes", ("x", "\u00e9t"), [1, 1, 0]),
        (["0,5", "1,25"], "regression", ("y",), [[0.5], [1.25]]),
        (["b; a", "", "b"], "multilabel", ("a", "b"), [[1, 1], [0, 0], [0, 1]]),
        (["1;7", "7;3"], "multilabel", ("1", "3", "7"), [[1, 0, 1], [0, 1, 1]]),
        (["0;1", "1;0"], "multilabel", ("y_0", "y_1"), [[0, 1], [1, 0]]),
        (["[0.5, 2]", "[1, nan]"], "regression", ("y_0", "y_1"), [[0.5, 2], [1, np.nan]]),
        (["EEii", "E?Ei"], "per-base", ("E", "i"), [[0, 0, 1, 1], [0, -100, 0, 1]]),
        (["[0, 0, 12, -100]", "12 0 0 0"], "per-base", ("0", "12"), [[0, 0, 1, -100], [1, 0, 0, 0]]),
    ],
)
def test_the_labels_show_the_task(cells, task, names, targets):
    found = labels_of(cells)
    assert found[:2] == (task, names)
    np.testing.assert_array_equal(np.array(list(found.targets)), targets)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["a", "b", ""], "row 2 has no label"),
        (["0", "1"] * 5 + ["#DIV/0!"] * 2, "row 10 has '#DIV/0!'"),
        (["yes", "no"] * 5 + ["yes."], "row 10 has 'yes.'.*--task classes"),
        (["yes", "no"] * 5 + ["yes;"], "row 10 has 'yes;'.*--task multilabel"),
        (["0.5", "NA"], "row 1 has no label"),
        ([str(i / 7) for i in range(30)] + ["<0.1"], "row 30 has '<0.1'"),
        ([str(i) for i in range(30)], "--task classes or --task regression"),
        (["0011", "0101", "11"], "row 2 has 4 bases and 2 labels"),
    ],
)
def test_doubtful_labels_are_refused(cells, cause):
    with pytest.raises(UserError, match=cause):
        labels_of(cells)


def test_several_columns(tmp_path):
    rows = "".join(
        f"{sequence},{i % 2 == 0},{'' if i % 3 else 1},{i}\n" for i, sequence in enumerate(SPLITS["train"][0])
    )
    (file := tmp_path / "t.csv").write_text("sequence,CTCF,MYC,depth\n" + rows)
    with pytest.raises(UserError, match=r"'CTCF', 'MYC', 'depth'.*--label"):
        open_dataset(file)
    assert open_dataset(file, label=["CTCF", "myc"])[0].task == "multilabel"
    assert open_dataset(file, label=["CTCF", "depth"])[0].task == "regression"


def test_drawn_splits_keep_the_balance_and_share_no_sequence_on_either_strand():
    sequences, labels = gc_examples(100)
    (dataset,) = open_dataset({"train": ([*sequences, *map(reverse_complement, sequences)], labels * 2)})
    report = describe(dataset)
    assert report["examples"] == {"train": 160, "dev": 20, "test": 20}
    assert report["balance"]["test"] == {"poor": 10, "rich": 10}
    assert report["shared_with_train"]["test"] == {"identical": 0, "reverse_complement": 0}


def test_shared_sequences_are_counted_on_both_strands(messages):
    train = SPLITS["train"][0]
    test = [train[0], reverse_complement(train[1]), reverse_complement(train[2]), "ACGT"]
    report = describe(open_dataset(SPLITS | {"test": (test, ["rich"] * 4)})[0])
    assert report["shared_with_train"]["test"] == {"identical": 1, "reverse_complement": 2}
    assert "3 test sequences" in messages.text


def test_folds_are_scikit_learns_and_share_the_test_split():
    folds = open_dataset({"train": SPLITS["train"], "test": SPLITS["test"]}, folds=4)
    sequences = np.array(SPLITS["train"][0])
    for fold, (train, dev) in zip(
        folds, KFold(4, shuffle=True, random_state=42).split(sequences), strict=True
    ):
        assert [list(x.sequences) for x in fold.splits.values()] == [
            list(sequences[train]),
            list(sequences[dev]),
            SPLITS["test"][0],
        ]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"dev": SPLITS["dev"], "test": SPLITS["test"]}, "no train split"),
        (SPLITS | {"test": (["ACGT", "AC"], ["other"] * 2)}, "'other', which no training example has"),
        ({"train": (["ACGT", "AAAA"], [1, 1])}, "two classes or more"),
        ({"train": (["ACGT"], [1, 0])}, "1 sequences and 2 labels"),
    ],
)
def test_unusable_datasets_are_refused(source, cause):
    with pytest.raises(UserError, match=cause):
        open_dataset(source)
