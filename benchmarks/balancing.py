"""Pre-trains HybridMoE on E. coli from a skewed router, with load balancing and without.

    python -m benchmarks.balancing [--preset hybridmoe-tiny] [--steps 1000]

The two runs share their initial weights and their batches.
"""

import argparse
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxdna
import jaxdna_train
from benchmarks.timing import report
from jaxdna.models.hybridmoe import SPARSE
from jaxdna_train.metrics_log import read_rows


def skew_routers(model, logits):
    """Raises the first expert's logit by about `logits` for every token, through the router's weights."""
    ids = np.random.default_rng(0).choice(model.tokenizer.base_ids[:4], (8, model.config.context))
    states = jax.jit(model.module.apply, static_argnames="keep_layers")(
        model.variables, ids, keep_layers=True
    )
    router = model.variables["params"][SPARSE]["experts"]["router"]
    kernel = np.array(router["kernel"])
    for position, layer in enumerate(model.config.stacks[SPARSE]):
        rows = np.asarray(states.layers[f"layer.{layer}"]).reshape(ids.size, -1)
        common = (rows / np.sqrt(np.mean(rows**2, axis=1, keepdims=True))).mean(axis=0)
        kernel[position, :, 0] += logits * common / (common @ common)
    router["kernel"] = kernel


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--preset", default="hybridmoe-tiny")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--skew", type=float, default=4.0, help="added to the first expert's logit")
    arguments = parser.parse_args()

    model = jaxdna.create(arguments.preset)
    skew_routers(model, arguments.skew)
    for enabled in (True, False):
        overrides = {"model.balancing.enabled": enabled, "log.every": 10}
        with tempfile.TemporaryDirectory() as out:
            result = jaxdna_train.pretrain(
                arguments.preset, out, steps=arguments.steps, init=model, overrides=overrides
            )
            rows = [row for row in read_rows(Path(out, "metrics.jsonl")) if "busiest_expert" in row]
        last_tenth = rows[-max(len(rows) // 10, 1) :]
        report(
            "load balancing",
            preset=arguments.preset,
            steps=arguments.steps,
            balancing=enabled,
            even_share=1 / model.config.experts.routed,
            busiest_share_at_first=rows[0]["busiest_expert"],
            busiest_share_in_last_tenth=np.mean([row["busiest_expert"] for row in last_tenth]),
            idlest_share_in_last_tenth=np.mean([row["idlest_expert"] for row in last_tenth]),
            held_out_cross_entropy=result["held_out"]["cross_entropy"],
        )


if __name__ == "__main__":
    main()
