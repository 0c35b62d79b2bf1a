"""`jaxdna.plan`."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from typing import Any

import cloudpickle

from jaxdna.errors import UserError

# JAX reads these once, and the caller's own JAX may be using a GPU or an interpreter.
_COMPILER_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "TRITON_INTERPRET": "0",
    "JAXDNA_PALLAS_INTERPRET": "0",
}
_LAST_WORDS = 4000

logger = logging.getLogger(__name__)


def plan(
    config: str | os.PathLike[str] | Mapping[str, Any],
    devices: str,
    *,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Compiles a run's training step for `devices`, such as `16xa100`, without needing any GPU.

    `config` and `overrides` are those of `jaxdna_train.pretrain`; no data is read. The result has
    `parameters`, `bytes_per_device` and `fits`, and under `stages` each stage's memory, traffic and
    estimated time, with a `remedy` if it does not fit.
    """
    registry = sys.modules.get("jaxdna.models")
    request = {
        "config": dict(config) if isinstance(config, Mapping) else os.fspath(config),
        "devices": str(devices),
        "overrides": dict(overrides or {}),
        "architectures": registry.ARCHITECTURES if registry else {},
    }
    # XLA reports at length that there is no GPU, so its messages are shown only if it fails.
    with tempfile.TemporaryFile() as messages:
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "jaxdna_train.planning"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=messages,
            env={**os.environ, **_COMPILER_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(sys.path)},
        ) as compiler:
            try:
                if result := _ask(compiler, request):
                    return result
                status = compiler.wait()
            finally:
                compiler.kill()
        messages.seek(0)
        said = messages.read().decode(errors="replace")[-_LAST_WORDS:]
    raise RuntimeError(f"the compiler stopped with status {status}:\n{said}")


def _ask(compiler: subprocess.Popen[bytes], request: Mapping[str, Any]) -> dict[str, Any] | None:
    assert compiler.stdin and compiler.stdout
    with compiler.stdin:
        # An architecture that a script has registered cannot be imported by name.
        cloudpickle.dump(request, compiler.stdin)
    for reply in (json.loads(line) for line in compiler.stdout if line.startswith(b'{"')):
        if "refusal" in reply:
            raise UserError(reply["refusal"])
        if "plan" in reply:
            return reply["plan"]
        logger.log(*reply["log"])
    return None
