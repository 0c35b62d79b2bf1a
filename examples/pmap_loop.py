"""The loop of `jitted_loop.py` under `jax.pmap`: each device has its own rows and a copy of the weights.

python examples/pmap_loop.py [PRESET] [STEPS]
"""

import functools
import sys

import jax
import numpy as np
import optax

import jaxdna
from jaxdna.data.masking import IGNORED

preset = sys.argv[1] if len(sys.argv) > 1 else "trinity-tiny"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 100

model = jaxdna.create(preset)
module, tokenizer = model.module, model.tokenizer
optimizer = optax.adamw(3e-3)

devices = jax.local_device_count()
collections = dict(model.variables)
params = collections.pop("params")
state = jax.tree.map(lambda x: np.stack([x] * devices), (params, optimizer.init(params)))


def loss_of(params, batch):
    output = module.apply({**collections, "params": params}, batch["ids"])
    chosen = batch["labels"] != IGNORED
    losses = optax.softmax_cross_entropy_with_integer_labels(output.logits, batch["labels"].clip(min=0))
    # Devices hold different numbers of masked bases, so add up first and divide afterwards.
    sums = losses.sum(where=chosen), chosen.sum(dtype=losses.dtype), output.statistics
    total, count, statistics = jax.lax.psum(sums, "devices")
    auxiliary = module.auxiliary_loss(statistics)
    return total / count + (0 if auxiliary is None else auxiliary)


@functools.partial(jax.pmap, axis_name="devices")
def train_step(state, batch):
    params, optimizer_state = state
    loss, gradients = jax.value_and_grad(loss_of)(params, batch)
    updates, optimizer_state = optimizer.update(jax.lax.pmean(gradients, "devices"), optimizer_state, params)
    return (optax.apply_updates(params, updates), optimizer_state), loss


random = np.random.default_rng(0)
for step in range(1, steps + 1):
    # Tandem repeats stand in for a genome.
    repeats = np.tile(random.choice(tokenizer.encode("ACGT"), (32 + -32 % devices, 2)), 32)
    batch = module.masking.corrupt(repeats, tokenizer, random)
    state, loss = train_step(state, {name: np.stack(np.split(rows, devices)) for name, rows in batch.items()})
    if step == 1 or step % 10 == 0:
        print(f"step {step}: loss {np.asarray(loss)[0]:.4f}")
