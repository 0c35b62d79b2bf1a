"""Where jaxdna keeps what it can make again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """`$JAXDNA_CACHE`, or `jaxdna` in the user's cache folder. It may not exist yet."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("JAXDNA_CACHE") or user_cache / "jaxdna")
