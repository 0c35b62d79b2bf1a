"""Compiling a run's step for a cluster that this machine need not have."""
