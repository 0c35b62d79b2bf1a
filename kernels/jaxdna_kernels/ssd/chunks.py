"""The scalar factors of the chunked scan, shared by the XLA and Triton backends."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdna_kernels.recurrence import scan_order, split
from jaxdna_kernels.segments import PADDING


class Factors(NamedTuple):
    """Within a chunk, source j weighs `exp(target_terms[i] + source_terms[j])` at target i."""

    target_terms: Float[Array, "2 batch chunks heads chunk"]
    source_terms: Float[Array, "2 batch chunks heads chunk"]
    entering: Float[Array, "2 batch chunks heads chunk"]
    """The weight, at each position, of the state that enters the chunk."""
    leaving: Float[Array, "2 batch chunks heads chunk"]
    """The weight of each position in the state that leaves the chunk."""
    carry: Float[Array, "2 batch chunks heads"]
    """The weight of the entering state in the leaving one."""

    def mirrored(self) -> "Factors":
        """The gradient of a scan is a scan the other way, with these factors and b and c exchanged."""
        return Factors(self.source_terms, self.target_terms, self.leaving, self.entering, self.carry)


def factors(
    step: Float[Array, "2 batch length heads"],
    rate: Float[Array, "2 heads"],
    runs: Int[Array, "batch chunks chunk"],
) -> Factors:
    chunk = runs.shape[-1]
    runs = runs[None, :, :, None, :]
    step = jnp.where(runs == PADDING, 0, split(step, 2, chunk).swapaxes(-1, -2))
    log_decay = step * rate[:, None, None, :, None]
    # Sums stay inside a chunk, and the part after a position is summed, not got by subtraction.
    order = scan_order(chunk)
    so_far, to_come = (
        jnp.einsum("dbchj,dij->dbchi", log_decay, mask.astype(np.float32), precision="highest")
        for mask in (order, ~order)
    )

    first, last = runs[..., :1], runs[..., -1:]
    outside = jnp.full_like(first[:, :, :1], PADDING - 1)
    before = jnp.concatenate([outside, last[:, :, :-1]], axis=2)
    after = jnp.concatenate([first[:, :, 1:], outside], axis=2)
    entering_run, leaving_run = jnp.concatenate([before, after]), jnp.concatenate([last, first])
    return Factors(
        target_terms=so_far,
        source_terms=jnp.log(jnp.maximum(step, 1e-30)) - so_far,
        entering=jnp.where(runs == entering_run, jnp.exp(so_far), 0),
        leaving=jnp.where(runs == leaving_run, jnp.exp(to_come) * step, 0),
        carry=jnp.where((entering_run == leaving_run)[..., 0], jnp.exp(log_decay.sum(-1)), 0),
    )
