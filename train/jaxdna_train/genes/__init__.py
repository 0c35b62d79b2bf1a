"""Training the gene finder."""
