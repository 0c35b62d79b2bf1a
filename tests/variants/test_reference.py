import gzip

import numpy as np
import pytest

from jaxdna import UserError
from jaxdna.data.reference import open_reference
from tests.api.samples import dna
from tests.variants.samples import GENOME


def test_plain_gzip_needs_no_index_beside_it(tmp_path):
    folder = tmp_path / "genomes"
    folder.mkdir()
    text = "".join(f">{name} notes\r\n{bases.lower()}\r\n" for name, bases in GENOME.items())
    (folder / "genome.fa.gz").write_bytes(gzip.compress(text.encode()))
    genome = open_reference(folder / "genome.fa.gz")
    for name, bases in GENOME.items():
        for start, stop in ((-5, 3), (7, 7), (13, 203), (190, 999)):
            assert genome.fetch(genome.find(name), start, stop) == bases[max(start, 0) : stop]
    assert [file.name for file in folder.iterdir()] == ["genome.fa.gz"]


def test_reads_near_and_far_give_the_same_bases(monkeypatch):
    monkeypatch.setattr("jaxdna.data.reference.PIECE_SIZE", 1000)
    contigs = {"a": dna(20_000), "b": dna(9_000)}
    genome, rng = open_reference(contigs), np.random.default_rng(0)
    for name, start, length in zip(
        rng.choice(["a", "b"], 300), *rng.integers(0, [[15_000], [5_000]], (2, 300)), strict=True
    ):
        assert genome.fetch(genome.find(name), start, start + length) == contigs[name][start : start + length]


def test_an_exact_name_wins_over_an_alias():
    genome = open_reference({"chr17": "A", "MT": "C", "1": "G", "chr1": "T", "HLA-A*01:01": "AC"})
    names = {"17": "chr17", "NC_000017.11": "chr17", "chrM": "MT", "1": "1", "chr1": "chr1"}
    assert {name: genome.find(name).name for name in names} == names
    assert genome.find("18") is None
    assert str(genome.region("HLA-A*01:01")) == "HLA-A*01:01:1-2"
    assert str(genome.region("HLA-A*01:01:2")) == "HLA-A*01:01:2-2"
    with pytest.raises(UserError, match="duplicate id"):
        genome.find("CHR1")
