import json
import shutil

import numpy as np
import pytest

from benchmarks import pieces, results, whole_model
from benchmarks.__main__ import main
from benchmarks.contest import Contest, Trial
from benchmarks.pieces import FORWARD, OURS
from benchmarks.sharing import Machine
from benchmarks.worker import Session, sample

PIECE = "cpu/experts"
SETTING = {"piece": PIECE, "shape": {}, "dtype": "float32", "device": "cpu", "cores": 1, "versions": {}}


@pytest.fixture
def rows_of(monkeypatch, tmp_path):
    """Runs a contest in this process. The nth contender that gets timed takes n ms."""
    monkeypatch.setattr(
        "benchmarks.worker.milliseconds", lambda runs, warm: {name: n for n, name in enumerate(runs, 1)}
    )

    def run(contest, only=None):
        rows = []
        Session(contest, Machine(tmp_path), lambda row: rows.append(SETTING | row)).run("all", only)
        return rows

    return run


def giving(*values):
    return lambda _: lambda: Trial(lambda: np.array(values))


def absent(_):
    raise ImportError("not installed")


def report(rows, folder):
    (folder / "parts").mkdir()
    (folder / "parts" / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    status = main([PIECE, "--report", "--out", str(folder)])
    return status, json.loads((folder / "results.json").read_text())["results"]


@pytest.mark.parametrize(("values", "status"), [((1, 2.0001), 0), ((1, 2.1), 1), ((1, np.nan), 1), ((1,), 1)])
def test_only_a_peer_with_our_values_gets_a_time(rows_of, monkeypatch, tmp_path, capsys, values, status):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    contenders = {OURS: giving(1, 2), "tried": giving(*values), "absent": absent, "right": giving(1, 2)}
    found, (result,) = report(rows_of(Contest(contenders, {FORWARD: 1e9}, 1e-3)), tmp_path)

    assert found == status
    assert result["ms"] == {OURS: 1, "right": 3} | ({} if status else {"tried": 2})
    assert result["left_out"].get("tried") == (results.WRONG if status else None)
    # The dense matmul is timed fourth, and stands for so many FLOPs.
    assert result["floor_ms"] == pytest.approx(4 * 1e9 / (2 * 1536**3))
    table = (tmp_path / "results.md").read_text()
    assert table == capsys.readouterr().out
    assert f"| {PIECE} | forward | right | 3 | 0.333 | 3.00 |" in table
    assert "without absent: ImportError: not installed" in table
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


def test_a_sample_visits_every_column():
    assert set(sample(np.tile(np.arange(64), (4096, 1)))) == set(range(64))


def test_pieces_are_chosen_by_the_start_of_their_names():
    assert pieces.select(["gpu/ssd", "*/ssd-inner"]) == ["gpu/ssd-outer", "gpu/ssd-inner"]
    with pytest.raises(LookupError, match="gpu/ssd-outer"):
        pieces.select(["ssd"])


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["ldarnet-tiny", "trinity-tiny", "hybridmoe-tiny"])
def test_the_pytorch_peers_compute_our_models(rows_of, preset):
    contest = whole_model.contest(preset, batch=2, length=64)
    if preset != "trinity-tiny":
        contest = contest._replace(flops={pieces.INFERENCE: None})
    others = ["PyTorch eager", *[f"{OURS}, as a job"] * (preset == "trinity-tiny")]
    found = {each.pass_: set(each.ms) for each in results.compare(rows_of(contest, others))}
    assert found[pieces.INFERENCE] == {OURS, *others}
    assert preset != "trinity-tiny" or found[pieces.TRAINING] == {OURS, "PyTorch eager"}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="unlocking MKL needs a C compiler")
def test_the_command_runs_a_piece(monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "compiled"))
    assert main(["cpu/attention-multi-window", "--out", str(tmp_path), "--unlock-mkl"]) == 0
    found = json.loads((tmp_path / "results.json").read_text())["results"]
    assert [list(each["ms"]) for each in found] == [[OURS, "SDPA flash"]] * 2
    assert [each["setting"]["versions"]["mkl"] for each in found] == ["unlocked"] * 2
