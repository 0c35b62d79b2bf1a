"""`jaxdna.plan`."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxdna.errors import UserError

# JAX reads these once, and the caller's own JAX may be using a GPU or an interpreter.
_COMPILER_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "TRITON_INTERPRET": "0",
    "JAXDNA_PALLAS_INTERPRET": "0",
}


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
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        request = {
            "config": dict(config) if isinstance(config, Mapping) else config,
            "devices": str(devices),
            "overrides": dict(overrides or {}),
            "architectures": registry.ARCHITECTURES if registry else {},
            "log_level": logging.getLogger("jaxdna_train").getEffectiveLevel(),
            "answer": answer,
        }
        compiler = subprocess.run(
            [sys.executable, "-P", "-m", "jaxdna_train.planning"],
            input=json.dumps(request, default=str).encode(),
            env={**os.environ, **_COMPILER_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        if not answer.exists():
            raise UserError(f"the compiler stopped with status {compiler.returncode}; its messages are above")
        result = json.loads(answer.read_bytes())
    if "refusal" in result:
        raise UserError(result["refusal"])
    return result["plan"]
