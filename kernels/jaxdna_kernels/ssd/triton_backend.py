"""The three Triton stages, under the names that every backend uses."""

from jaxdna_kernels.ssd.triton_conv import conv
from jaxdna_kernels.ssd.triton_norm import norm
from jaxdna_kernels.ssd.triton_scan import scan

__all__ = ["conv", "norm", "scan"]
