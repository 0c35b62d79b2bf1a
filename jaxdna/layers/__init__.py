"""Linen layers, each written once for all models."""
