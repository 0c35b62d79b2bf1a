"""The time and the peak memory of `jaxdna convert`, each way, on a model with random weights.

python -m benchmarks.conversion [--preset hybridmoe-1.2b] [--folder SCRATCH]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# A child's peak memory starts at its parent's, so the parent never holds a model.
_SAVE_RANDOM_MODEL = """
import sys, jax, numpy
from jaxdna import presets
from jaxdna.checkpoints import save_model
from jaxdna.checkpoints.variables import abstract_variables
config = presets.model_config(presets.read(sys.argv[1])["model"], sys.argv[1])
random = numpy.random.default_rng(0)
variables = jax.tree.map(lambda x: random.random(x.shape, x.dtype), abstract_variables(config))
save_model(sys.argv[2], config, variables)
"""


def convert(source: Path, target: Path, to: str, weight_bytes: int) -> None:
    """Times the whole command, from the start of Python to the last byte on the disk."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "jaxdna", "convert", str(source), str(target), "--to", to]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    cpu = usage.ru_utime + usage.ru_stime
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"--to {to:<5}  {time.perf_counter() - start:5.1f} s ({cpu:.1f} s of CPU)  "
        f"peak {peak / 1e9:.2f} GB, {peak / weight_bytes:.2f} times the weights",
        flush=True,
    )


def weights_file(folder: Path) -> Path:
    return folder / json.loads((folder / "model.json").read_text())["weights"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="hybridmoe-1.2b")
    parser.add_argument("--folder", help="scratch space for twice the weights")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        original, exported, back = (Path(scratch, name) for name in ("original", "exported", "back"))
        subprocess.run([sys.executable, "-c", _SAVE_RANDOM_MODEL, arguments.preset, original], check=True)
        weights = weights_file(original)
        size = weights.stat().st_size
        print(f"{arguments.preset}: {size / 1e9:.2f} GB of float32 weights", flush=True)
        convert(original, exported, "torch", size)
        shutil.rmtree(original)
        convert(exported, back, "jax", size)
        # The file is named after the checksum of its tensors.
        if weights_file(back).name != weights.name:
            sys.exit("the round trip changed the weights")


if __name__ == "__main__":
    main()
