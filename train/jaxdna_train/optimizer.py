"""AdamW with a model's parameter groups, and the learning-rate schedules."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, PyTree
from numpy.typing import NDArray

from jaxdna.models.base import MaskedModel, ParameterPath
from jaxdna_train.config import OptimizerConfig

_FLOORS = {"cosine": 0.1, "warmup-stable-decay": 0.05}


def make_optimizer(
    module: MaskedModel, config: OptimizerConfig, learning_rate: ArrayLike
) -> optax.GradientTransformation:
    """Its state has one structure whatever the settings, so it carries over from stage to stage."""

    def decayed(params: PyTree) -> PyTree:
        return jax.tree.map_with_path(lambda path, _: module.decays(_names(path)), params)

    def clip(gradients: PyTree, _: PyTree) -> PyTree:
        # optax's own divides each gradient, which XLA stores instead of fusing it into the update.
        return optax.tree.scale(config.clip / jnp.maximum(optax.tree.norm(gradients), config.clip), gradients)

    def scale_groups(updates: PyTree, _: PyTree) -> PyTree:
        return jax.tree.map_with_path(lambda path, x: x * module.learning_rate_scale(_names(path)), updates)

    return optax.chain(
        optax.stateless(clip) if config.clip else optax.identity(),
        optax.adamw(
            learning_rate, *config.betas, config.epsilon, weight_decay=config.weight_decay, mask=decayed
        ),
        # Last, so that a group's multiplier applies to its weight decay too, as in torch.
        optax.stateless(scale_groups),
    )


def learning_rates(config: OptimizerConfig) -> NDArray[np.float32]:
    """The rate of each update. The step takes it as an argument, so a new schedule compiles nothing big."""
    schedule = _schedule(config)
    return np.asarray(jax.jit(lambda: config.learning_rate * schedule(jnp.arange(float(config.steps))))())


def _schedule(config: OptimizerConfig) -> optax.Schedule:
    steps = config.steps
    rising = max(int(config.warmup * steps) if config.warmup_steps is None else config.warmup_steps, 1)
    floor = _FLOORS[config.schedule] if config.floor is None else config.floor
    warmup = optax.linear_schedule(1 / rising, 1.0, rising - 1) if rising > 1 else jnp.ones_like
    if config.schedule == "cosine":
        cosine = optax.cosine_decay_schedule(1.0, max(steps - rising, 1), alpha=floor)
        return optax.join_schedules([warmup, cosine], [rising - 1])

    falling = max(min(int(config.decay * steps), steps - rising), 1)

    def inverse_square_root(count: ArrayLike) -> Array:
        return 1 - (1 - floor) * (1 - jax.lax.rsqrt(jnp.asarray(count) + 1)) / (1 - max(falling, 2) ** -0.5)

    return optax.join_schedules([warmup, inverse_square_root], [max(steps - falling, rising)])


def _names(path: jax.tree_util.KeyPath) -> ParameterPath:
    return tuple(entry.key for entry in path)
