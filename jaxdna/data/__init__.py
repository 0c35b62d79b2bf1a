"""File readers, tokens, masking, the genome store and the training pipeline. Import from the modules."""
