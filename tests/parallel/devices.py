"""Running a test on many CPU devices. JAX fixes their number at its start, so that takes another process."""

import faulthandler
import functools
import importlib
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import jax

from jaxdna.parallel import MeshConfig, make_mesh


def on_devices(count):
    """Tests with the same `count` share a process, and what it has compiled. Arguments must be picklable."""

    def decorate(test):
        @functools.wraps(test)
        def run(**arguments):
            try:
                _worker(count).submit(_call, test.__module__, test.__name__, arguments).result()
            except BrokenProcessPool:
                _worker.cache_clear()
                raise

        return run

    return decorate


def mesh_of_shape(data, fsdp, expert, variables=None):
    devices = jax.devices()[: data * fsdp * expert]
    return make_mesh(MeshConfig(data=data, fsdp=fsdp, expert=expert), variables, devices)


@functools.cache
def _worker(count):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (count,))


def _start(count):
    # Devices take turns in Triton's interpreter, and XLA would abort when one has waited 40 s for another.
    patience = " --xla_cpu_collective_call_terminate_timeout_seconds=600"
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + patience
    os.environ["TRITON_INTERPRET"] = "1"
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", count)
    importlib.import_module("tests.conftest")


def _call(module, name, arguments):
    test = getattr(importlib.import_module(module), name).__wrapped__
    # Devices that wait for each other would hang the whole suite.
    faulthandler.dump_traceback_later(1800, exit=True)
    try:
        with warnings.catch_warnings(action="error"):
            test(**arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()
