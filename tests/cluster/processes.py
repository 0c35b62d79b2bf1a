"""Real processes that train together on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
JAXDNA = (sys.executable, "-m", "tests.cluster.host")


class Ended(NamedTuple):
    status: int
    stdout: str
    stderr: str


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_all(commands, environments):
    """Runs the commands side by side, and leaves none behind."""
    common = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "DIARY": os.devnull}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}

    def wait(process):
        stdout, stderr = process.communicate(timeout=900)
        return Ended(process.returncode, stdout, stderr)

    with ThreadPoolExecutor(len(commands)) as pool, contextlib.ExitStack() as stack:
        processes = []
        for command, environment in zip(commands, environments, strict=True):
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=ROOT,
                env=inherited | common | {name: str(value) for name, value in environment.items()},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.callback(process.kill)
            processes.append(process)
        return list(pool.map(wait, processes))


def on_two_hosts(*arguments, environments=({}, {}), second=(), devices=1):
    """`jaxdna pretrain` twice. `second` has more arguments for host 1."""
    common = (*JAXDNA, "pretrain", *arguments, "--coordinator", f"127.0.0.1:{free_port()}", "--hosts", 2)
    commands = [(*common, "--host", 0), (*common, "--host", 1, *second)]
    return run_all(commands, [{"JAX_NUM_CPU_DEVICES": devices, **own} for own in environments])
