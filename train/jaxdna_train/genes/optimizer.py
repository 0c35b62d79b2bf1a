"""Muon for the layers' matrices, and AdamW for the rest."""

import jax
import optax
from jaxtyping import ArrayLike, PyTree
from optax.contrib import MuonDimensionNumbers

from jaxdna_train.config import OptimizerConfig

_ADAMS_STEP = 0.2
"""The usual size of Adam's update. Muon's is scaled to it, so that one rate serves both."""


def muon(config: OptimizerConfig, rate: ArrayLike) -> optax.GradientTransformation:
    def matrices(params: PyTree) -> PyTree:
        def axes(path: jax.tree_util.KeyPath, leaf: jax.Array) -> MuonDimensionNumbers | None:
            names = [entry.key for entry in path]
            # A stack of layers has a leading axis, which the heads lack.
            is_matrix = names[-1] == "kernel" and leaf.ndim == 3 and "groove_fusion" not in names
            return MuonDimensionNumbers(1, 2) if is_matrix else None

        return jax.tree.map_with_path(axes, params)

    return optax.chain(
        optax.clip_by_global_norm(config.clip) if config.clip else optax.identity(),
        optax.contrib.muon(
            rate,
            eps=config.epsilon,
            weight_decay=config.weight_decay,
            adam_b1=config.betas[0],
            adam_b2=config.betas[1],
            muon_weight_dimension_numbers=matrices,
            consistent_rms=_ADAMS_STEP,
        ),
    )
