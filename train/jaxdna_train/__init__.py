"""Training: objectives, optimisers, the jitted step and the loop."""

from jaxdna_train.hosts import connect
from jaxdna_train.pretraining import pretrain

__all__ = ["connect", "pretrain"]
