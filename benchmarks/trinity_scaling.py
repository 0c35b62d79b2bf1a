"""TrinityDNA's speed and memory as the sequence grows.

    python -m benchmarks.trinity_scaling [PRESET] [--layers N] [--forward]

It times the loss and its gradients, with rematerialisation, on the same number of bases at each
length. Memory is what XLA allocates for that computation on one sequence, weights aside.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.timing import milliseconds, report
from jaxdna import presets
from jaxdna.checkpoints.variables import initialise
from jaxdna.layers.execution import Execution
from jaxdna.models.trinity import TrinityConfig, TrinityDNA
from jaxdna_kernels.backends import gpu

SHORT, LONG = 16_384, 65_536
MEMORY_LENGTHS = (25_600, 51_200, 102_400)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", nargs="?", default="trinity-1b" if gpu() else "trinity-tiny")
    parser.add_argument("--layers", type=int, help="in place of the preset's")
    parser.add_argument("--forward", action="store_true", help="leave out the gradients")
    options = parser.parse_args()

    sizes = presets.read(options.preset)["model"]
    config = TrinityConfig(**sizes | {"layers": options.layers or sizes["layers"]})
    module = TrinityDNA(config, Execution(remat=True))
    variables = jax.jit(functools.partial(initialise, config))(jax.random.key(0, impl="rbg"))

    def loss(variables: dict, ids: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(
            module.apply(variables, ids).logits, ids
        ).mean()

    def loss_and_gradient_norm(variables: dict, ids: jax.Array) -> jax.Array:
        value, gradients = jax.value_and_grad(loss)(variables, ids)
        return jnp.stack([value, optax.tree.norm(gradients)])

    step = jax.jit(loss if options.forward else loss_and_gradient_norm)
    bases = jnp.asarray(np.random.default_rng(0).integers(0, 4, LONG, np.int32))
    calls = {str(n): functools.partial(step, variables, bases.reshape(-1, n)) for n in (SHORT, LONG)}
    speed = {length: 1e3 * LONG / ms for length, ms in milliseconds(calls, rounds=3).items()}
    passes = 1 if options.forward else 3

    def megabytes(length: int) -> float:
        compiled = step.lower(variables, jax.ShapeDtypeStruct((1, length), jnp.int32)).compile()
        return compiled.memory_analysis().temp_size_in_bytes / 1e6

    report(
        "trinity_scaling",
        preset=options.preset,
        layers=config.layers,
        dtype=module.execution.compute_dtype.name,
        gradients=not options.forward,
        bases_per_second={length: round(rate) for length, rate in speed.items()},
        long_over_short=round(speed[str(LONG)] / speed[str(SHORT)], 3),
        useful_tflops={
            length: round(passes * rate * module.flops_per_base(int(length), {}) / 1e12, 3)
            for length, rate in speed.items()
        },
        megabytes={length: round(megabytes(length)) for length in MEMORY_LENGTHS},
    )


if __name__ == "__main__":
    main()
