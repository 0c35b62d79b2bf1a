"""A training loop of one's own, under `jax.jit`, on all the devices of this machine.

python examples/jitted_loop.py [PRESET] [STEPS]
"""

import functools
import sys

import jax
import numpy as np
import optax

import jaxdna
from jaxdna.data.masking import IGNORED
from jaxdna.parallel import make_mesh, place, place_batch, shardings

preset = sys.argv[1] if len(sys.argv) > 1 else "trinity-tiny"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 100

model = jaxdna.create(preset)
module, tokenizer = model.module, model.tokenizer
optimizer = optax.adamw(3e-3)

mesh = make_mesh(variables=model.variables)
collections = dict(place(model.variables, mesh))
params = collections.pop("params")
state = place((params, optimizer.init(params)), mesh)


def loss_of(params, batch):
    # Given arrays on a mesh, `apply` runs on each device's own rows.
    output = module.apply({**collections, "params": params}, batch["ids"])
    chosen = batch["labels"] != IGNORED
    losses = optax.softmax_cross_entropy_with_integer_labels(output.logits, batch["labels"].clip(min=0))
    auxiliary = module.auxiliary_loss(output.statistics)
    return losses.mean(where=chosen) + (0 if auxiliary is None else auxiliary)


@functools.partial(jax.jit, donate_argnums=0, out_shardings=(shardings(state, mesh), None))
def train_step(state, batch):
    params, optimizer_state = state
    loss, gradients = jax.value_and_grad(loss_of)(params, batch)
    updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
    return (optax.apply_updates(params, updates), optimizer_state), loss


random = np.random.default_rng(0)
for step in range(1, steps + 1):
    # Tandem repeats stand in for a genome.
    repeats = np.tile(random.choice(tokenizer.encode("ACGT"), (32, 2)), 32)
    batch = module.masking.corrupt(repeats, tokenizer, random)
    state, loss = train_step(state, place_batch(batch, mesh, {"ids": tokenizer.pad_id, "labels": IGNORED}))
    if step == 1 or step % 10 == 0:
        print(f"step {step}: loss {loss:.4f}")
