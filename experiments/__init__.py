"""The papers' experiments at small scale: `python -m experiments NAME --data FOLDER --out DIR`."""
