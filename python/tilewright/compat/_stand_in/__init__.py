"""Lets torch's "cuda" and "npu" devices stand for the host, on a machine that lacks them.

Such a tensor is a host tensor whose storage carries a tag. A torch function mode keeps the tag flowing from
inputs to results and answers questions about the device from it. Kernels see host memory, and run on the CPU or,
if they are in an Ascend dialect, on the simulator.
"""

from tilewright.compat._stand_in import cuda_api, npu_api, reentry, tensors


def install(kind: str) -> None:
    if kind in tensors.absent_kinds:
        return
    tensors.absent_kinds.add(kind)
    (npu_api if kind == "npu" else cuda_api).install()
    cuda_api.install_for_any_device()
    reentry.install()
