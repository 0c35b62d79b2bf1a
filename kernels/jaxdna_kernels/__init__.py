"""Fused kernels as pure functions on arrays. Each subpackage exports its entry points."""
