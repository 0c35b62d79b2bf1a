"""One module for each job that uses a model."""
