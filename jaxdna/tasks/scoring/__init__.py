"""Zero-shot scores of variants and of whole mutant sequences, and their agreement with labels."""
