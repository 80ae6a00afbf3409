"""Lets torch's "cuda" device stand for the host, on a machine with no GPU.

A "cuda" tensor is a host tensor whose storage carries a tag. A torch function mode keeps the tag flowing from
inputs to results and answers questions about the device from it. Kernels see host memory, and run on the CPU.
"""

from tilewright.compat._stand_in import cuda_api, reentry


def install() -> None:
    cuda_api.install()
    reentry.install()
