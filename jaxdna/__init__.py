"""DNA language models in JAX."""
