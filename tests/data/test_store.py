import concurrent.futures
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from unittest import mock

import hypothesis
import pytest
from hypothesis import strategies as st

from jaxdna.data import building, store_writer
from jaxdna.data.building import build_store, open_store
from jaxdna.data.sequences import Piece, read_sequences
from jaxdna.data.store import BASES_FILE, MANIFEST_FILE, Store
from jaxdna.errors import UserError
from tests.data.helpers import fasta_text, random_dna, write_fasta

runs_of_letters = st.lists(st.tuples(st.sampled_from("ACGTNN"), st.integers(1, 9)), max_size=12).map(
    lambda runs: "".join(letter * count for letter, count in runs)
)


@pytest.fixture
def genome(tmp_path):
    return write_fasta(tmp_path / "genome.fa", a=random_dna(500) + "NNN", b=random_dna(41, seed=1))


@hypothesis.settings(max_examples=50)
@hypothesis.given(st.lists(runs_of_letters, min_size=1, max_size=4), st.integers(4, 30), st.data())
def test_any_slice_comes_back(tmp_path_factory, sequences, buffer_size, data):
    folder = tmp_path_factory.mktemp("store")
    records = [(f"é{i}", bases) for i, bases in enumerate(sequences)]
    with mock.patch.object(store_writer, "_BUFFER_SIZE", buffer_size):
        store_writer.write_store((Piece(name, bases.encode(), True) for name, bases in records), folder, "")
    assert list(read_sequences(folder)) == records
    store = Store(folder)
    for bases, (start, _) in zip(sequences, store.spans, strict=True):
        first, last = sorted(data.draw(st.integers(0, len(bases))) for _ in range(2))
        assert store.letters(start + first, start + last).decode() == bases[first:last]


def test_memory_does_not_follow_the_record(tmp_path):
    path = tmp_path / "long.fa"
    path.write_text(">chr\n" + "ACGGT" * 8_000_000)
    tracemalloc.start()
    store = build_store(path, tmp_path / "store")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert store.bases == 40_000_000
    assert peak < 16e6
    assert store.summary()["bytes"] < 10_001_000


def test_fingerprint_follows_content_alone(tmp_path):
    bases = random_dna(1_200_000)
    one = open_store(write_fasta(tmp_path / "one.fa", a=bases))
    (tmp_path / "two.fa").write_text(fasta_text([("renamed", bases.lower())], width=10**7))
    assert open_store(tmp_path / "two.fa").fingerprint == one.fingerprint
    assert build_store(one.folder, tmp_path / "copy").fingerprint == one.fingerprint
    with_n = bases[:600_000] + bases[600_000:].replace("A", "N", 1)
    for records in ({"a": with_n}, {"a": bases[:9], "b": bases[10:]}):
        assert open_store(write_fasta(tmp_path / "one.fa", **records)).fingerprint != one.fingerprint


def test_the_cache_is_reused_until_the_file_changes(genome, cache):
    first = open_store(genome)
    with mock.patch.object(building, "write_store") as write:
        assert open_store(genome).fingerprint == first.fingerprint
    write.assert_not_called()

    before = genome.stat()
    replacement = genome.with_name("new")
    replacement.write_text(genome.read_text().replace("A", "C"))
    while replacement.stat().st_ctime_ns == before.st_ctime_ns:
        replacement.touch()
    os.utime(replacement, ns=(before.st_atime_ns, before.st_mtime_ns))
    replacement.replace(genome)
    assert open_store(genome).fingerprint != first.fingerprint
    assert len(list(cache.glob("stores/*/" + MANIFEST_FILE))) == 1
    assert b"A" in first.letters(0, 500)


def test_a_moved_store_stands_in_for_its_files(genome, tmp_path, cache):
    records = list(read_sequences(genome))
    moved = shutil.move(build_store(genome, tmp_path / "store").folder, tmp_path / "moved")
    genome.unlink()
    assert list(read_sequences(moved)) == records
    assert open_store(moved).folder == moved
    assert not cache.exists()


def test_a_killed_build_leaves_no_store_and_no_obstacle(genome, tmp_path):
    program = (
        "import os, sys; from jaxdna.data.building import build_store;"
        "build_store(*sys.argv[1:], on_progress=lambda *_: os.kill(os.getpid(), 9))"
    )
    out = tmp_path / "store"
    assert subprocess.run([sys.executable, "-c", program, genome, out]).returncode == -signal.SIGKILL
    assert not out.exists()
    assert build_store(genome, out).bases == 544
    assert not list(tmp_path.glob("*partial"))


def test_concurrent_builds_write_once(genome):
    with (
        mock.patch.object(building, "write_store", wraps=building.write_store) as write,
        concurrent.futures.ThreadPoolExecutor(4) as pool,
    ):
        stores = list(pool.map(open_store, [genome] * 4))
    assert write.call_count == 1
    assert [store.bases for store in stores] == [544] * 4


def test_nothing_is_lost_to_a_build(genome, tmp_path):
    out = build_store(genome, tmp_path / "store").folder
    other = write_fasta(tmp_path / "other.fa", c="ACGT")
    with pytest.raises(UserError, match="--overwrite"):
        build_store(other, out)
    for taken in (tmp_path, genome):
        with pytest.raises(UserError, match="is not a store"):
            build_store(other, taken, overwrite=True)
    with pytest.raises(UserError, match="protein"):
        build_store(write_fasta(tmp_path / "protein.fa", p="MEEP"), out, overwrite=True)
    full_disk = mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device"))
    with full_disk, pytest.raises(UserError, match="cannot be written: No space"):
        build_store(other, out, overwrite=True)
    (out / "notes.txt").touch()
    with pytest.raises(UserError, match=r"notes\.txt, which would be lost"):
        build_store(other, out, overwrite=True)
    assert Store(out).bases == 544

    (out / "notes.txt").unlink()
    assert build_store(other, out, overwrite=True).bases == 4


def test_a_damaged_or_newer_store_is_refused_and_a_cached_one_rebuilt(genome):
    folder = open_store(genome).folder
    os.truncate(folder / BASES_FILE, 10)
    with pytest.raises(UserError, match=r"bases\.bin is cut off"):
        open_store(folder)
    assert open_store(genome).bases == 544

    manifest = folder / MANIFEST_FILE
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "version": 99}))
    with pytest.raises(UserError, match="version 99"):
        open_store(folder)


def test_prepare_command(genome, tmp_path):
    def prepare(path):
        command = [sys.executable, "-m", "jaxdna", "prepare", path, "--out", tmp_path / "store", "--json"]
        return subprocess.run(command, capture_output=True, text=True)

    result = json.loads(prepare(genome).stdout)
    assert (result["records"], result["bases"], result["unknown_bases"]) == (2, 544, 3)
    failed = prepare(tmp_path / "[red]gone.fa")
    assert failed.returncode == 1
    assert "[red]gone.fa does not exist" in failed.stderr
    assert "Traceback" not in failed.stderr
