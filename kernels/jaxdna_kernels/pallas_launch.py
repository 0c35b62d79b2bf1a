"""The one way to launch a Pallas kernel: through Mosaic GPU, or in its interpreter."""

# Types are also checked against jax 0.10.2, whose Pallas lacks some of what is used here.
# mypy: disable-error-code="attr-defined, call-arg"

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from jaxdna_kernels.pallas_support import interpreting


def kernel_call(
    body: Callable[..., None],
    name: str,
    programs: int,
    outputs: Sequence[jax.ShapeDtypeStruct],
    scratch: Sequence[Any],
    **threads: Any,
) -> Callable[..., Sequence[Array]]:
    return plgpu.kernel(
        body,
        out_type=tuple(outputs),
        scratch_types=scratch,
        grid=(programs,),
        grid_names=("program",),
        kernel_name=name,
        interpret=plgpu.InterpretGPUParams() if interpreting() else None,
        # Every layout is given, so lowering can leave out its slow inference of them.
        compiler_params=plgpu.CompilerParams(
            approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Lane, reduction_scratch_bytes=0
        ),
        **threads,
    )


def matrix_buffer(shape: tuple[int, ...], dtype: Any) -> Any:
    """Shared memory in the arrangement that the tensor cores read."""
    swizzle = 2 * min(shape[-1], 64)
    transforms = (plgpu.TilingTransform((8, swizzle // 2)), plgpu.SwizzleTransform(swizzle))
    return plgpu.SMEM(shape, dtype, transforms=transforms)
