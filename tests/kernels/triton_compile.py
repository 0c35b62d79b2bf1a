"""Compiles every Triton kernel that a function launches, for a card that need not be present.

    python -m tests.kernels.triton_compile tests.kernels.test_ssd:preset_launches 90

The named function takes no arguments and traces the launches, with `jax.eval_shape`.
"""

import json
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

SHARED_MEMORY = {80: 166_912, 90: 232_448}
POINTERS = {"float32": "*fp32", "bfloat16": "*bf16", "float16": "*fp16", "int32": "*i32", "int8": "*i8"}


def compile_reports(function, capability):
    """One dict a distinct launch, from a process in which the interpreter is off."""
    command = [sys.executable, "-m", __name__, f"{function.__module__}:{function.__name__}", str(capability)]
    environment = os.environ | {"TRITON_INTERPRET": "0", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def assert_launches_fit(function, capability):
    reports = compile_reports(function, capability)
    assert reports, "nothing was launched"
    assert [report for report in reports if report["shared"] > SHARED_MEMORY[capability]] == []
    return reports


def _record(function, capability):
    import jax.numpy as jnp

    from jaxdna_kernels import backends, triton_launch

    launches = {}

    def record(call, arrays):
        types = tuple(POINTERS[x.dtype.name] for x in (*arrays, *call.outputs))
        key = (call.kernel.__name__, types, call.num_warps, call.num_stages, *call.constants.items())
        launches[key] = call, types
        return tuple(jnp.zeros(x.shape, x.dtype) for x in call.outputs)

    card = backends.Gpu({80: "NVIDIA A100-SXM4-80GB", 90: "NVIDIA H100 80GB HBM3"}[capability], capability)
    with backends.assume_gpu(card), mock.patch.object(triton_launch, "run_on_gpu", record):
        function()
    return launches.values()


def _compile(call, types, capability):
    import triton
    from triton.backends.compiler import GPUTarget

    inputs = len(types) - len(call.outputs)
    positional = [*types[:inputs], *["i32"] * len(call.integers), *types[inputs:]]
    signature = dict.fromkeys(call.kernel.arg_names, "constexpr")
    signature.update(zip(call.kernel.arg_names, positional, strict=False))
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(positional) if kind[0] == "*"}
    compiled = triton.compile(
        triton.compiler.ASTSource(call.kernel, signature, call.constants, aligned),
        target=GPUTarget("cuda", capability, 32),
        options={"num_warps": call.num_warps, "num_stages": call.num_stages},
    )
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        Path(cubin.name).write_bytes(compiled.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name])
    registers, stack = re.search(rb"REG:(\d+) STACK:(\d+)", usage).groups()
    return {
        "kernel": call.kernel.__name__,
        "type": types[0][1:],
        "shared": compiled.metadata.shared,
        "registers": int(registers),
        "spilled_bytes": int(stack),
        "tensor_cores": "mma" in compiled.asm["ptx"],
        "constants": {name: str(value) for name, value in call.constants.items()},
    }


if __name__ == "__main__":
    os.environ["TRITON_INTERPRET"] = "0"
    for call, types in _record(pkgutil.resolve_name(sys.argv[1]), int(sys.argv[2])):
        print(json.dumps(_compile(call, types, int(sys.argv[2]))), flush=True)
