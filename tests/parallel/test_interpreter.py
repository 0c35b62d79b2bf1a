"""Triton's interpreter, called from several devices at once."""

import jax
import numpy as np
import pytest

from jaxdna.parallel import local_mesh, map_rows
from jaxdna_kernels.moe import mix_experts
from tests.parallel.devices import on_devices


def one_expert(backend, tensors, x):
    chosen = np.zeros((*x.shape[:-1], 1), np.int32)
    return mix_experts(x, chosen, np.ones(chosen.shape, np.float32), *tensors, backend=backend)


@pytest.mark.slow
@on_devices(8)
def test_large_operands_on_every_device_do_not_hang():
    random = np.random.default_rng(0)
    x, *tensors = (random.standard_normal(s, np.float32) / 8 for s in ((8, 64), (8, 64, 128), (8, 64, 64)))
    found = map_rows(one_expert, local_mesh(), "triton", tensors, x)
    np.testing.assert_allclose(
        found, jax.jit(one_expert, static_argnums=0)("reference", tensors, x), atol=1e-5
    )
