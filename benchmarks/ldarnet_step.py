"""LDARNet's training step on E. coli at the usual density of boundaries, and with every base a boundary.

python -m benchmarks.ldarnet_step ldarnet-2m --batch 2
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np

import jaxdna
from benchmarks.timing import milliseconds, report
from jaxdna.data.config import DataConfig
from jaxdna.data.corpus import open_corpus
from jaxdna.data.pipeline import training_batches
from jaxdna.layers.execution import Execution
from jaxdna_train.config import OptimizerConfig
from jaxdna_train.step import make_step, new_state


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--remat", action="store_true")
    parser.add_argument("--unroll", action="store_true")
    options = parser.parse_args()

    model = jaxdna.create(options.preset)
    module = model.module.clone(execution=Execution(remat=options.remat, unroll=options.unroll))
    corpus = open_corpus(DataConfig(length=model.config.context))
    batches = training_batches(
        corpus, module.tokenizer, module.masking, batch_size=options.batch, seed=0, position=0
    )
    genome = jax.device_put(next(batches))
    batches.close()

    # With keys opposite to the queries, every base of a homopolymer is a boundary.
    contrary = jax.tree.map(jnp.copy, model.variables)
    contrary["params"]["backbone"]["router"]["key"]["kernel"] *= -1
    inputs = {"usual": genome, "every base": genome | {"ids": jnp.zeros_like(genome["ids"])}}
    states = {"usual": new_state(module, model.variables), "every base": new_state(module, contrary)}

    began = time.perf_counter()
    step = make_step(module, OptimizerConfig()).lower(states["usual"], genome, np.float32(0)).compile()
    compile_seconds, metrics = time.perf_counter() - began, {}

    def stepper(name):
        def take_step():
            # At a rate of zero the weights stay, and so does the density.
            states[name], metrics[name] = step(states[name], inputs[name], np.float32(0))
            return metrics[name].loss

        return take_step

    # Training takes the density to its target. So does making the embeddings more alike, and sooner.
    stepper("usual")()
    initial_density = 1 / float(metrics["usual"].report["compression"])
    while metrics["usual"].report["compression"] < 0.95 * model.config.compression:
        states["usual"].variables["params"]["embedding"]["embedding"] += 0.1 * model.config.embedding_std
        stepper("usual")()

    times = milliseconds({name: stepper(name) for name in states})
    assert all(np.isfinite(m.loss) for m in metrics.values())
    report(
        "ldarnet_step",
        **vars(options),
        initial_density=initial_density,
        density={name: 1 / float(m.report["compression"]) for name, m in metrics.items()},
        ms=times,
        usual_over_every_base=times["usual"] / times["every base"],
        bases_per_second=1e3 * genome["ids"].size / times["usual"],
        working_gib=step.memory_analysis().temp_size_in_bytes / 2**30,
        compile_seconds=compile_seconds,
    )


if __name__ == "__main__":
    main()
