"""`python -m tests.cluster.full_disk CONFIG DISK` fills a small disk at each stage of a run's writing."""

import contextlib
import shutil
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

import jaxdna
from jaxdna.errors import UserError
from jaxdna.models import ARCHITECTURES
from jaxdna_train import checkpoints, loop, pretrain, pretraining
from jaxdna_train.text_log import hush_failed_writes
from tests.train import runs, stand_in


def filling_before(owner, name, call, ballast):
    """The disk fills up just before that call of `owner.name`, counted from 1."""
    original, calls = getattr(owner, name), []

    def wrapper(*arguments):
        calls.append(None)
        if len(calls) == call:
            while not (ballast.parent / "run" / "model").exists():  # The first save is still being written.
                time.sleep(0.01)
            with contextlib.suppress(OSError):
                ballast.write_bytes(bytes(shutil.disk_usage(ballast.parent).total))
            assert shutil.disk_usage(ballast.parent).free == 0
        return original(*arguments)

    return mock.patch.object(owner, name, wrapper)


def main(config, disk):
    out, ballast = disk / "run", disk / "ballast"
    pretrain(config, out)
    expected = runs.rows(out), runs.weights_name(out / "model")
    moments = {
        "logging": (checkpoints.Checkpoints, "raise_if_failed", 19, 10),
        "shards": (checkpoints.ocp.StandardCheckpointer, "save", 2, 10),
        "checksums": (checkpoints, "_seal", 2, 10),
        "model": (loop, "save_model", 2, 20),
    }
    for moment, (owner, name, call, last_saved) in moments.items():
        shutil.rmtree(out)
        with filling_before(owner, name, call, ballast), pytest.raises(UserError, match="free some space"):
            pretrain(config, out)
        assert checkpoints.saved_steps(out / "checkpoints")[-1] == last_saved, moment
        jaxdna.load(out)
        still_full = filling_before(pretraining.RunFolder, "claim", 1, disk / "more")
        with still_full, pytest.raises(UserError, match="free some space"):
            pretrain(config, out)
        ballast.unlink()
        (disk / "more").unlink()
        pretrain(config, out)
        log = (out / "train.log").read_text()
        assert f"checkpoint of step {last_saved}" in log and "damaged" not in log, moment
        assert (runs.rows(out), runs.weights_name(out / "model")) == expected, moment
        print(moment)


if __name__ == "__main__":
    ARCHITECTURES.update(stand_in.ENTRY)
    hush_failed_writes()
    pretraining.plot_loss = lambda rows, path: None
    main(sys.argv[1], Path(sys.argv[2]))
