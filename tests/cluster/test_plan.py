"""`plan`, with XLA's GPU compiler from the folder that `make test-slow` installs it in."""

import importlib.util
import json
import math
import os
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import jax
import pytest
import yaml
from hypothesis import strategies as st

import jaxdna
from jaxdna import presets
from jaxdna.checkpoints.variables import abstract_variables
from jaxdna.errors import UserError
from jaxdna.models import ARCHITECTURES
from jaxdna.parallel.rules import stored_specs, working_specs
from jaxdna_train.overrides import parse_config, with_overrides
from jaxdna_train.planning.cluster import Cluster
from jaxdna_train.planning.fitting import find_fit
from tests.cluster import gathering
from tests.cluster.processes import ROOT, run_all

# The published widths, lengths and batches, with fewer layers.
SHALLOW = {
    "hybridmoe-1.2b": {
        "model.layers": 3,
        "model.first_dense": 1,
        "model.last_dense": 0,
        "mesh": {"fsdp": 2, "expert": 4},
    },
    "trinity-1b": {"model.layers": 2, "data.length": 102_400, "execution.remat": True},
    "ldarnet-110m": {"model.layout": ["m1t1", ["M2"], "m1"], "execution.unroll": False, "mesh.fsdp": 8},
}
# For scalars, counts and variables too small to split. A batch's ids alone are many times more.
SLACK_BYTES = 65_536


@pytest.fixture
def compiler(monkeypatch):
    folder = Path(os.environ.get("JAXDNA_GPU_COMPILER", ROOT / ".venv" / "gpu-compiler"))
    if "JAXDNA_GPU_COMPILER" not in os.environ and not folder.is_dir():
        pytest.skip("XLA's GPU compiler is absent; `make test-slow` installs it")
    jax.devices()  # JAX looks for plugins once, and this process is not to find that one.
    monkeypatch.syspath_prepend(folder)


def check_traffic(sections, stage):
    """A step may gather each weight once, sum each gradient once, and exchange routed tokens."""
    model = parse_config(sections, "").model
    variables = abstract_variables(model)
    mesh = jax.sharding.AbstractMesh(tuple(stage["mesh"].values()), tuple(stage["mesh"]))

    def held(specs):
        def size(leaf, spec):
            return 4 * math.prod(jax.sharding.NamedSharding(mesh, spec).shard_shape(leaf.shape))

        return sum(jax.tree.leaves(jax.tree.map(size, variables, specs(variables, mesh))))

    routed = 0
    if stage["mesh"]["expert"] > 1:
        tokens = stage["batch"] // mesh.size * stage["length"] * model.experts.per_token
        layers = model.layers - model.first_dense - model.last_dense
        # In bfloat16; twice that is allowed for out and back, and as much again for the gradients.
        routed = 2 * tokens * model.width * layers * 2 * 2
    others = held(working_specs) - held(stored_specs)
    allowed = {"all-gather": others, "reduce-scatter": others, "all-reduce": 2 * held(stored_specs)}
    allowed["all-to-all"] = routed
    for kind, total in stage["collectives"].items():
        assert total["bytes_sent"] <= allowed.get(kind, 0) + SLACK_BYTES, f"activations travel in an {kind}"
    assert set(stage["overflow_collectives"]) <= ({"all-to-all"} if routed else set())


@pytest.mark.slow
@pytest.mark.parametrize("preset", SHALLOW)
def test_a_sharded_gpu_step_gathers_no_activations(compiler, preset):
    plan = jaxdna.plan(preset, "16xa100", overrides=SHALLOW[preset])
    [stage] = plan["stages"]
    assert plan["fits"] and stage["mesh"]["data"] == 2
    assert stage["kernel_calls"] > 0
    assert stage["collectives"]["all-gather"]["bytes_sent"] > plan["parameters"] / 2
    assert ("all-to-all" in stage["collectives"]) == preset.startswith("hybridmoe")
    check_traffic(with_overrides(presets.read(preset), SHALLOW[preset]), stage)


@pytest.mark.slow
def test_that_check_catches_a_gathered_activation(compiler, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "gathering", gathering.ENTRY)
    model = {"architecture": "gathering", "width": 256, "auxiliary": False}
    sections = {"model": model, "data": {"batch": 48, "micro_batch": 1}}
    [stage] = jaxdna.plan(sections, "16xh100")["stages"]
    # In each of three micro-batches, a device's 32 x 256 floats go to the 15 others.
    assert stage["collectives"]["all-gather"] == {"count": 3, "bytes_sent": 3 * 15 * 32 * 256 * 4}
    with pytest.raises(AssertionError, match="activations travel in an all-gather"):
        check_traffic(sections, stage)


@pytest.mark.slow
def test_the_command_names_a_setting_that_fits(compiler, tmp_path):
    sections = {"model": {"architecture": "stand-in", "width": 4096}, "data": {"batch": 4096, "length": 4096}}
    (tmp_path / "wide.yaml").write_text(yaml.safe_dump(sections))

    def plan(*more):
        command = (sys.executable, "-m", "tests.train.stand_in", "plan", tmp_path / "wide.yaml", *more)
        [ended] = run_all(
            [(*command, "--devices", "2xa100-40gb")], [{"PYTHONPATH": os.pathsep.join(sys.path)}]
        )
        assert ended.status == 0 and all(
            line.startswith("compiling") for line in ended.stderr.splitlines()
        ), ended.stderr
        return ended.stdout

    lines = dict(re.split(r"  +", line, maxsplit=1) for line in plan().splitlines()[2:])
    assert lines["fits"].startswith("NO") and "time (ESTIMATE)" in lines
    assert lines["fits with"].startswith("--set data.micro_batch=")
    cured = json.loads(plan(*shlex.split(lines["fits with"].partition(" (")[0]), "--json"))
    assert cured["fits"] and 0.4 * cured["usable_bytes"] < cured["bytes_per_device"] <= 0.75 * 40 * 2**30


@pytest.mark.slow
@pytest.mark.skipif(bool(importlib.util.find_spec("jax_cuda13_plugin")), reason="the compiler is installed")
def test_without_the_compiler_the_extra_is_named():
    with pytest.raises(UserError, match="`plan` extra"):
        jaxdna.plan("trinity-tiny", "8xh200")


@pytest.mark.parametrize(
    ("text", "count", "kind"),
    [("16xa100", 16, "80GB"), ("4 x A100-40GB", 4, "40GB"), ("h100", 1, "H100"), ("256xh200", 256, "H200")],
)
def test_devices_are_read_as_people_write_them(text, count, kind):
    cluster = Cluster.parse(text)
    assert cluster.count == count and kind in cluster.card.gpu.kind


@pytest.mark.parametrize("text", ["", "16", "16xv100", "0xa100", "12xa100", "80000xa100"])
def test_other_devices_are_refused(text):
    with pytest.raises(UserError, match="--devices"):
        Cluster.parse(text)


@hypothesis.given(st.integers(1, 500), st.integers(1, 300), st.integers(0, 200), st.integers(0, 50))
def test_the_search_finds_a_fit_whenever_there_is_one(rows, per_row, fixed, unknown):
    usable, trials = 200, []

    def attempt(settings):
        own = settings.get("data.micro_batch", rows)
        each = math.ceil(per_row / 4) if settings.get("execution.remat") else per_row
        trials.append(SimpleNamespace(rows=own, bytes_per_device=fixed + unknown + own * each))
        return trials[-1]

    settings, trial = find_fit(attempt({}), fixed, usable, {"execution.remat": True}, attempt)
    possible = fixed + unknown + math.ceil(per_row / 4) <= usable
    assert (trial.bytes_per_device <= usable) == possible and trial == attempt(settings)
    assert len(trials) <= 12


@pytest.mark.parametrize("name", ["hybridmoe-1.2b", "ldarnet-110m", "trinity-1b"])
def test_a_published_run_has_its_presets_model_and_fills_16_gpus(name):
    config = parse_config(presets.read(f"{name}-published"), name)
    assert config.model == parse_config(presets.read(name), name).model
    for stage in config.plan:
        assert stage.data.sources and stage.data.batch == 16 * stage.data.rows(16) * stage.data.micro_batches(
            16
        )
