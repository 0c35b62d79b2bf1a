"""A loss and its gradients, pooled over all micro-batches and devices of an optimiser step."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import chex
import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, PyTree

from jaxdna.data.masking import IGNORED
from jaxdna.models.base import MaskedModel, ModelOutput, ParameterPath
from jaxdna.parallel.placement import Fillers, fill_rows, padded_rows
from jaxdna.parallel.rules import row_axes, stored_specs
from jaxdna.parallel.shards import gatherer, reducer, shard_map
from jaxdna.tasks.masked_bases import masked_base_sums

Batch = Mapping[str, Array]
Frozen = Callable[[ParameterPath], bool]
"""Whether the parameter at a path within `params` is left as it is."""

_ROW_NUMBERS = "row numbers"


class Totals(NamedTuple):
    """float32 sums over rows, which add up over micro-batches and devices."""

    sums: dict[str, Array]
    """The objective's."""
    statistics: dict[str, Array]
    """The model's own."""


@dataclasses.dataclass(frozen=True)
class Objective:
    """The loss `sums[loss] / sums[weight]`, to which the model's auxiliary term is added.

    If the two sums are vectors, the loss is the sum of their quotients: several means in one.
    """

    totals: Callable[[Any, PyTree, Batch, Array], Totals]
    """`(module, variables, batch, keys)`, for some of a batch's rows. Each row has its own random key."""
    loss: str = "loss"
    weight: str = "weight"
    """This sum must follow from the batch alone."""
    padding: Fillers = dataclasses.field(default_factory=dict, hash=False)
    """What makes a row count for nothing, if not 0. `ids` are filled with the pad id."""

    def fillers(self, module: MaskedModel) -> Fillers:
        return {"ids": module.tokenizer.pad_id, **self.padding}


def forward_totals(module: MaskedModel, variables: PyTree, batch: Batch, keys: Array | None = None) -> Totals:
    chex.assert_equal_shape([batch["ids"], batch["labels"]])
    output = cast(ModelOutput, module.apply(variables, batch["ids"]))
    sums = masked_base_sums(output.logits, batch["ids"], batch["labels"], module.tokenizer)
    return Totals(sums, output.statistics)


MASKED_BASES = Objective(forward_totals, "chosen_loss", "chosen", {"labels": IGNORED})
"""Mean cross-entropy over the positions that masking chose."""


def total_loss(module: MaskedModel, totals: Totals, objective: Objective = MASKED_BASES) -> Array:
    loss = jnp.sum(totals.sums[objective.loss] / _nonzero(totals.sums[objective.weight]))
    auxiliary = module.auxiliary_loss(totals.statistics)
    return loss if auxiliary is None else loss + auxiliary


def trainable(params: PyTree, frozen: Frozen | None) -> PyTree:
    """`params` without the frozen ones."""
    if frozen is None:
        return params
    leaves = traverse_util.flatten_dict(params)
    return traverse_util.unflatten_dict({path: leaf for path, leaf in leaves.items() if not frozen(path)})


def with_trained(params: PyTree, trained: PyTree) -> PyTree:
    """`params`, with `trained` in place of its trainable part."""
    leaves = dict(jax.tree.leaves_with_path(trained))
    return jax.tree.map_with_path(leaves.get, params)


def loss_gradients(
    module: MaskedModel,
    variables: PyTree,
    batch: Batch,
    micro_batches: int = 1,
    *,
    objective: Objective = MASKED_BASES,
    key: Array | None = None,
    frozen: Frozen | None = None,
    mesh: Mesh | None = None,
) -> tuple[PyTree, Totals]:
    """The gradients of the whole batch's `total_loss`, however many micro-batches and devices share it.

    Each device cuts its own rows into `micro_batches`. Weights are gathered before the first, and
    gradients are summed over the devices after the last.
    """
    key = jax.random.key(0) if key is None else key
    batch = {**batch, _ROW_NUMBERS: jnp.arange(len(batch["ids"]))}
    own_gradients = functools.partial(_own_gradients, module, objective, frozen, micro_batches)
    if mesh is None or mesh.size == 1:
        return own_gradients((), variables, batch, key)

    params, axes = trainable(variables["params"], frozen), row_axes(mesh)
    gather, reduce = gatherer(variables, mesh), reducer(params, mesh)

    def on_shard(shards: PyTree, rows: Batch, key: Array) -> tuple[PyTree, Totals]:
        gradients, totals = own_gradients(axes, gather(shards), rows, key)
        return reduce(gradients), totals

    batch = fill_rows(batch, padded_rows(len(batch["ids"]), mesh), objective.fillers(module))
    inputs = stored_specs(variables, mesh), PartitionSpec(axes), PartitionSpec()
    outputs = stored_specs(params, mesh), PartitionSpec()
    return shard_map(on_shard, mesh, inputs, outputs)(variables, batch, key)


def _own_gradients(
    module: MaskedModel,
    objective: Objective,
    frozen: Frozen | None,
    micro_batches: int,
    axes: tuple[str, ...],
    variables: PyTree,
    batch: Batch,
    key: Array,
) -> tuple[PyTree, Totals]:
    """What this device's rows add to the gradients, and the totals of all the devices along `axes`."""
    params = trainable(variables["params"], frozen)

    def totals_of(params: PyTree, rows: Batch) -> Totals:
        rows = dict(rows)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, rows.pop(_ROW_NUMBERS))
        current = {**variables, "params": with_trained(variables["params"], params)}
        return objective.totals(module, current, rows, keys)

    def over_devices(sums: PyTree) -> PyTree:
        return jax.tree.map(functools.partial(_sum_over, axes), sums) if axes else sums

    if micro_batches == 1:

        def whole_loss(params: PyTree) -> tuple[Array, Totals]:
            totals = over_devices(totals_of(params, batch))
            return total_loss(module, totals, objective), totals

        return jax.grad(whole_loss, has_aux=True)(params)

    # Both passes below then share one trace of the model.
    totals_of = jax.jit(totals_of)
    parts = _split(batch, micro_batches, objective.fillers(module))
    # The auxiliary loss is not a sum over micro-batches, but its tangent at the step's totals is.
    # Only the layers that feed it survive in this pass, and none does when there is no such loss.
    ahead = over_devices(_add_up(jax.lax.map(functools.partial(totals_of, params), parts)))
    weight, statistics = _nonzero(ahead.sums[objective.weight]), ahead.statistics
    slopes = (
        None if module.auxiliary_loss(statistics) is None else jax.grad(module.auxiliary_loss)(statistics)
    )

    def share_of_loss(params: PyTree, rows: Batch) -> tuple[Array, Totals]:
        totals = totals_of(params, rows)
        loss = jnp.sum(totals.sums[objective.loss] / weight)
        if slopes is not None:
            loss += optax.tree.sum(optax.tree.mul(slopes, totals.statistics))
        return loss, totals

    def accumulate(so_far: PyTree, rows: Batch) -> tuple[PyTree, Totals]:
        gradients, totals = jax.grad(share_of_loss, has_aux=True)(params, rows)
        return optax.tree.add(so_far, gradients), totals

    gradients, totals = jax.lax.scan(accumulate, optax.tree.zeros_like(params), parts)
    return gradients, over_devices(_add_up(totals))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sum_over(axes: tuple[str, ...], own: Array) -> Array:
    """The sum over devices, as a function of this device's term alone."""
    return jax.lax.psum(own, axes)


_sum_over.defjvp(lambda axes, own, tangents: (_sum_over(axes, *own), tangents[0]))


def _split(batch: Batch, count: int, fillers: Fillers) -> dict[str, Array]:
    """Stacks `count` micro-batches. Rows that count for nothing fill the last."""
    rows = math.ceil(len(batch["ids"]) / count)
    filled = fill_rows(batch, rows * count, fillers)
    return {name: array.reshape(count, rows, *array.shape[1:]) for name, array in filled.items()}


def _add_up(stacked: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.sum(axis=0), stacked)


def _nonzero(weight: Array) -> Array:
    return jnp.where(weight > 0, weight, 1)
