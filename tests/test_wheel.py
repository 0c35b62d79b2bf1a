import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {
    "jaxdna": "jaxdna",
    "configs": "jaxdna_configs",
    "kernels/jaxdna_kernels": "jaxdna_kernels",
    "train/jaxdna_train": "jaxdna_train",
}


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_trains_from_another_folder(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in PACKAGES:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    for folder, package in PACKAGES.items():
        files = [path.relative_to(source / folder) for path in (source / folder).rglob("*") if path.is_file()]
        assert [name for name in files if not (site / package / name).is_file()] == []

    settings = ["--steps", "2", "--set", "data.batch=1", "--set", "data.held_out=0", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "jaxdna", "pretrain", "ldarnet-tiny", "--out", "run", *settings],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site), "JAXDNA_CACHE": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["steps"] == 2
