"""The three models in PyTorch. An export copies these files, so they need only torch and transformers.

From a local folder transformers 4.57 fetches only the files that a `modeling_*.py` imports itself,
so each of those imports every file that it depends on.
"""
