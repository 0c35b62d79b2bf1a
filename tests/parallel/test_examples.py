"""The programs in examples/, on eight devices."""

import contextlib
import io
import os
import re
import runpy
import sys
from pathlib import Path
from typing import Literal
from unittest import mock

import jax
import numpy as np
import pytest

from jaxdna import presets
from jaxdna.errors import UserError
from jaxdna.models import ARCHITECTURES, architecture, register
from jaxdna.models.trinity import TrinityConfig, TrinityDNA
from tests.parallel.devices import on_devices

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name, *arguments):
    with (
        mock.patch.object(sys, "argv", [name, *arguments]),
        jax.numpy_dtype_promotion("standard"),  # Adam raises a float to its integer count.
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return output.getvalue()


def losses(output):
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


@pytest.mark.slow
@on_devices(8)
def test_the_jitted_loop_and_the_pmap_loop_learn_alike():
    jitted, mapped = (
        losses(output_of(name, "trinity-tiny", "20")) for name in ("jitted_loop.py", "pmap_loop.py")
    )
    np.testing.assert_allclose(jitted, mapped, atol=1e-3)
    assert len(jitted) == 3 and jitted[-1] < 0.6 * jitted[0], jitted


@pytest.mark.slow
@on_devices(8)
def test_the_new_model_trains_and_loads(tmp_path):
    with mock.patch.dict(os.environ, JAXDNA_CACHE=str(tmp_path / "cache")):
        output = output_of("new_model.py", str(tmp_path / "run"), "20")
    assert losses(output)[0] < 1.6 and "embedding (1, 32)" in output, output


def test_a_registered_architecture_needs_a_name_of_its_own():
    class WiderConfig(TrinityConfig):
        architecture: Literal["wider"] = "wider"

    class Wider(TrinityDNA):
        config_type = WiderConfig

    with mock.patch.dict(ARCHITECTURES):
        assert register(Wider) is architecture("wider")
        values = presets.read("trinity-tiny")["model"] | {"architecture": "wider"}
        assert isinstance(presets.model_config(values, "test"), WiderConfig)
        with pytest.raises(UserError, match="TrinityConfig needs a name of its own"):
            register(type("Unnamed", (TrinityDNA,), {}))
