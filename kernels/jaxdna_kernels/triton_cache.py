"""Keeping compiled Triton kernels between processes, beside JAX's own cache.

jax-triton compiles a kernel while JAX lowers the program, which is before JAX looks in its cache.
"""

import contextlib
import dataclasses
import functools
import gzip
import hashlib
import json
import os
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax


@functools.cache
def import_jax_triton() -> Any:
    """jax-triton, with its compiler behind the cache."""
    # Its import blanks TRITON_CACHE_DIR, which breaks any other user of Triton in the process.
    theirs = os.environ.get("TRITON_CACHE_DIR")
    import jax_triton
    import triton

    os.environ.pop("TRITON_CACHE_DIR", None)
    os.environ.update({"TRITON_CACHE_DIR": theirs} if theirs else {})

    # It has no hook for this, which is one reason why its version is pinned.
    library = jax_triton.triton_lib
    compile_kernel = library.compile_ttir_inplace

    def compile_once(module: Any, backend: Any, options: Any, *target: Any) -> Any:
        key = repr((triton.__version__, backend.hash(), options.hash(), target, str(module)))
        fields = cached(key, lambda: dataclasses.asdict(compile_kernel(module, backend, options, *target)))
        return library.CompilationResult(**fields)

    library.compile_ttir_inplace = compile_once
    return jax_triton


def cached(key: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """`compute()`, or what it gave for this key before. A damaged or read-only cache only costs time."""
    settings = jax.config.values
    folder = settings["jax_compilation_cache_dir"]
    if not folder or "://" in folder or not settings["jax_enable_compilation_cache"]:
        return compute()
    path = Path(folder, "triton-1", hashlib.sha256(key.encode()).hexdigest())
    with contextlib.suppress(OSError, EOFError, ValueError, zlib.error):
        return json.loads(gzip.decompress(path.read_bytes()))
    result = compute()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(gzip.compress(json.dumps(result).encode()))
        Path(file.name).replace(path)
    return result
