"""A task's head: one linear layer on a model's final states, pooled or base by base."""

import dataclasses
import itertools
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array, Bool, Float, PyTree
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from jaxdna.config import Config
from jaxdna.data.labels import Task

Pool = Literal["mean", "max", "both"]

TASK_HEAD = "task_head"
"""The name of a head's parameters wherever they stand beside a model's."""


class HeadConfig(Config):
    task: Task
    labels: tuple[str, ...] = Field(min_length=1)
    """The name of each output: a class, a label or a target."""
    groups: tuple[PositiveInt, ...] = ()
    """For `per-base`, the sizes of consecutive softmaxes, of which size 1 is a sigmoid; by default, one."""
    pool: Pool = "mean"
    """`both` puts the mean and the maximum side by side. `per-base` does not pool."""
    strand: Literal["forward", "both"] = "forward"
    """`both` averages the logits of a sequence and of its reverse complement."""

    @pydantic.model_validator(mode="after")
    def _check_outputs(self) -> Self:
        if len(set(self.labels)) < len(self.labels):
            raise ValueError("the labels' names must differ")
        if self.groups and (self.task != "per-base" or sum(self.groups) != len(self.labels)):
            raise ValueError("groups are for a per-base head, and must add up to the number of labels")
        return self

    @property
    def strands(self) -> int:
        return 2 if self.strand == "both" else 1

    @property
    def slices(self) -> list[slice]:
        """The outputs of each softmax or sigmoid."""
        count = len(self.labels)
        sizes = self.groups or ((count,) if self.task in ("classes", "per-base") else (1,) * count)
        return [slice(*ends) for ends in itertools.pairwise((0, *itertools.accumulate(sizes)))]

    def shapes(self, variables: PyTree) -> dict[str, tuple[int, ...]]:
        """Those of the parameters, on a model with these variables."""
        width = variables["params"]["head"]["kernel"].shape[0]
        inputs = 2 * width if self.pool == "both" and self.task != "per-base" else width
        return {"kernel": (inputs, len(self.labels)), "bias": (len(self.labels),)}


@dataclasses.dataclass(frozen=True, eq=False)
class Head:
    config: HeadConfig
    params: dict[str, Any]
    """float32 `kernel`, (inputs, outputs), and `bias`."""

    @classmethod
    def random(cls, config: HeadConfig, variables: PyTree, seed: int = 0) -> Self:
        """An untrained head for the model with these variables."""
        shapes = config.shapes(variables)
        kernel = np.random.default_rng(seed).uniform(-1, 1, shapes["kernel"]) * shapes["kernel"][0] ** -0.5
        return cls(
            config, {"kernel": kernel.astype(np.float32), "bias": np.zeros(shapes["bias"], np.float32)}
        )

    def outputs(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        """The probabilities that logits of any leading shape stand for; in regression, the values."""
        if self.config.task == "regression":
            return logits
        parts = []
        for group in (logits[..., outputs] for outputs in self.config.slices):
            total = (
                np.logaddexp.reduce(group, -1, keepdims=True)
                if group.shape[-1] > 1
                else np.logaddexp(group, 0)
            )
            parts.append(np.exp(group - total))
        return np.concatenate(parts, axis=-1)


def pool_states(
    hidden: Float[Array, "batch length width"], valid: Bool[Array, "batch length"], pool: Pool
) -> Float[Array, "batch inputs"]:
    """A row with no valid position gives zeros."""
    hidden, valid = hidden.astype(jnp.float32), valid[..., None]
    counts = valid.sum(axis=1, dtype=jnp.float32)
    mean = jnp.where(valid, hidden, 0).sum(axis=1) / jnp.maximum(counts, 1)
    if pool == "mean":
        return mean
    largest = jnp.where(counts > 0, jnp.where(valid, hidden, -jnp.inf).max(axis=1), 0)
    return largest if pool == "max" else jnp.concatenate([mean, largest], axis=-1)


def apply_head(params: dict[str, Any], states: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
    """float32 logits."""
    logits = jnp.dot(states.astype(jnp.float32), params["kernel"], precision="highest")
    return logits + jnp.broadcast_to(params["bias"], logits.shape)
