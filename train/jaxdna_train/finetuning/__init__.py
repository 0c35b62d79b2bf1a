"""Training a model and a head on labelled sequences."""
