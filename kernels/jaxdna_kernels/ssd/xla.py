"""The XLA backend's three stages. Each treats the directions one by one, without flips."""

from jaxdna_kernels.ssd.xla_pointwise import conv, norm
from jaxdna_kernels.ssd.xla_scan import scan

__all__ = ["conv", "norm", "scan"]
