"""Saving and loading models."""

from jaxdna.checkpoints.loading import load_checkpoint, load_model
from jaxdna.checkpoints.model_folder import save_model

__all__ = ["load_checkpoint", "load_model", "save_model"]
