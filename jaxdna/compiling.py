"""What the outermost `jit` of a program that runs a model asks of XLA."""

COMPILER_OPTIONS = {
    # cuBLAS's first choice is as fast, and the search for others is most of a GPU's compile time.
    # The search also picks differently from run to run, which changes the rounding.
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
    # Merged matmuls need their results cut apart again, which copies them.
    "xla_gpu_dot_merger_threshold_mb": 0,
}
"""A CPU ignores them."""
