from jaxdna_kernels.ssd.reference import conv, norm, scan  # noqa: F401
