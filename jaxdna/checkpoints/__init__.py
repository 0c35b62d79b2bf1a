"""Saving and loading models."""

from jaxdna.checkpoints.model_folder import save_model

__all__ = ["save_model"]
