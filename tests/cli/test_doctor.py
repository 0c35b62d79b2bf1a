import json
import os
import subprocess
import sys

import jax.numpy as jnp
import pytest

from jaxdna.tasks import doctor
from jaxdna_kernels.backends import GpuBackend, Kernel, gpu
from jaxdna_kernels.checking import Example


def use_kernel(monkeypatch, xla):
    def example(dtype):
        def call(x, *, backend):
            return xla(x) if backend == "xla" else x * x

        return Example(call, (jnp.linspace(1, 2, 5, dtype=dtype),))

    kernel = Kernel("square", example, {"triton": GpuBackend(obstacle=lambda: "it needs [a card]")})
    monkeypatch.setattr(doctor, "kernels", lambda: [kernel])


def test_a_healthy_machine_passes_and_says_why_a_backend_cannot_run(jaxdna_command, monkeypatch):
    use_kernel(monkeypatch, jnp.square)
    status, out, _ = jaxdna_command("doctor")
    assert status == 0
    assert "square: uses xla" in out and "cannot run: it needs [a card]" in out and "bfloat16" in out


@pytest.mark.parametrize("xla", [lambda x: x * x * 1.1, lambda x: x.absent], ids=["wrong", "crashing"])
def test_a_faulty_backend_fails_the_command(jaxdna_command, monkeypatch, xla):
    use_kernel(monkeypatch, xla)
    status, out, _ = jaxdna_command("doctor", "--json")
    report = json.loads(out)
    assert (status, report["passed"]) == (1, False)
    assert [check["status"] for check in report["kernels"]["square"]["checks"]] == ["failed"] * 2


def test_a_card_that_jax_does_not_use_is_reported(monkeypatch, tmp_path):
    if gpu():
        pytest.skip("JAX uses this machine's card")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA A100\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    (warning,) = doctor.machine()["warnings"]
    assert "has NVIDIA A100, but JAX runs on the CPU" in warning


@pytest.mark.slow
def test_every_real_kernel_is_checked_and_passes(tmp_path):
    # As a user runs it; the kernels' own tests cover Triton's interpreter.
    environment = os.environ | {"TRITON_INTERPRET": "0", "JAXDNA_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "jaxdna", "doctor", "--json"]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    kernels = json.loads(finished.stdout)["kernels"]
    assert len(kernels) >= 4
    for kernel in kernels.values():
        assert [check["status"] for check in kernel["checks"][:2]] == ["passed"] * 2
