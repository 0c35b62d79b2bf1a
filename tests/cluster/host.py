"""`python -m tests.cluster.host ...` is the `jaxdna` command on loopback, with faults on demand.

`FAULT=ACTION@STEP` acts once that step has been dispatched. `DIARY` names a file that lists what
this process packed and read.
"""

import functools
import os
import resource
import signal
import sys
import time
from pathlib import Path

import jax
from jax._src.lib import _jax

from jaxdna.cli import main
from jaxdna.data import building, pipeline
from jaxdna.models import ARCHITECTURES
from jaxdna_train.checkpoints import saved_steps
from jaxdna_train.monitor import Monitor
from tests.train import stand_in


def before(owner, name, action):
    original = getattr(owner, name)

    def wrapper(*arguments):
        action(*arguments)
        return original(*arguments)

    setattr(owner, name, wrapper)


def note(line):
    with Path(os.environ["DIARY"]).open("a") as diary:
        print(line, file=diary)


def cause_fault(monitor, step, *_):
    action, _, at = os.environ.get("FAULT", "").partition("@")
    if str(step) != at:
        return
    while not saved_steps(Path(sys.argv[sys.argv.index("--out") + 1], "checkpoints")):
        time.sleep(0.01)
    if action == "QUOTA":
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    else:
        os.kill(os.getpid(), getattr(signal, action))


if __name__ == "__main__":
    # Gloo would listen on the address of this machine's name.
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.distributed.initialize = functools.partial(jax.distributed.initialize, heartbeat_timeout_seconds=30)
    ARCHITECTURES.update(stand_in.ENTRY)
    before(Monitor, "add", cause_fault)
    before(building, "write_store", lambda *_: note("packed"))
    before(pipeline.WindowStream, "read", lambda _, position, rows: note(f"read {position} {rows}"))
    main()
