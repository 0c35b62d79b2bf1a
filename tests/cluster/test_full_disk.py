import shutil
import subprocess
import sys

import pytest
import yaml

from tests.cluster.processes import run_all
from tests.train import runs


@pytest.mark.slow
def test_a_disk_that_really_fills_up_leaves_the_last_checkpoint_intact(genome, tmp_path):
    disk, config = tmp_path / "disk", tmp_path / "config.yaml"
    disk.mkdir()
    config.write_text(yaml.safe_dump(runs.settings(genome)))
    # The mount exists only for the command that follows, and needs no privileges.
    on_small_disk = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"', disk]
    if (
        not shutil.which("unshare")
        or subprocess.run([*on_small_disk, "true"], capture_output=True).returncode
    ):
        pytest.skip("this system gives a user no mounts of their own")
    cache = {
        "JAX_COMPILATION_CACHE_DIR": tmp_path / "compiled",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    [ended] = run_all(
        [(*on_small_disk, sys.executable, "-m", "tests.cluster.full_disk", config, disk)], [cache]
    )
    assert ended.stdout.split() == ["logging", "shards", "checksums", "model"], ended.stderr
    assert "Traceback" not in ended.stderr, ended.stderr
