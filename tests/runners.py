"""The places where a kernel can run."""

import ctypes
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import tilewright
import tilewright.language as T


@functools.cache
def has_gpu() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def _to_gpu(array: np.ndarray) -> Any:
    """A torch tensor with the array's type, strides and misalignment."""
    import torch

    span = 1 + sum(
        (size - 1) * stride // array.itemsize for size, stride in zip(array.shape, array.strides, strict=True)
    )
    memory = np.lib.stride_tricks.as_strided(
        array.view(f"i{array.itemsize}"), (span * bool(array.size),), (array.itemsize,)
    )
    offset = array.ctypes.data % 16 // array.itemsize
    padded = torch.from_numpy(np.concatenate([np.zeros(offset, memory.dtype), memory])).cuda()
    strides = [stride // array.itemsize for stride in array.strides]
    return padded.view(getattr(torch, array.dtype.name)).as_strided(array.shape, strides, offset)


def _to_numpy(tensor: Any) -> np.ndarray:
    import ml_dtypes
    import torch

    name = str(tensor.dtype).removeprefix("torch.").replace("float4_e2m1fn_x2", "int8")
    bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}")).cpu().numpy()
    return bits.view(getattr(ml_dtypes, name, name))


@dataclasses.dataclass(frozen=True)
class Runner:
    """Calls a kernel, a `@T.prim_func` or a jitted function on NumPy arrays, wherever the test is running."""

    name: str
    target: str = ""
    is_checked: bool = False
    is_gpu: bool = False
    compiler: str = ""

    @property
    def environment(self) -> dict[str, str]:
        """The variables that must be set during a call."""
        variables = {"TILEWRIGHT_CHECK": str(int(self.is_checked)), "TILEWRIGHT_TARGET": self.target}
        return variables | ({"CC": self.compiler} if self.compiler else {})

    def __call__(self, kernel: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if isinstance(kernel, T.PrimFunc):
            kernel = tilewright.compile(kernel)
        if not self.is_gpu:
            return kernel(*arguments, **keywords)
        moved = [_to_gpu(value) if isinstance(value, np.ndarray) else value for value in arguments]
        result = kernel(*moved, **keywords)
        for array, tensor in zip(arguments, moved, strict=True):
            if isinstance(array, np.ndarray) and array.flags.writeable:
                array[...] = _to_numpy(tensor)
        if isinstance(result, list | tuple):
            return type(result)(_to_numpy(tensor) for tensor in result)
        return None if result is None else _to_numpy(result)


RUNNERS = [
    Runner("cpu"),
    Runner("sim_sm90a", "sm_90a", is_checked=True),
    Runner("sim_sm80", "sm_80", is_checked=True),
    Runner("cuda", is_gpu=True),
    Runner("cuda_sm80", "sm_80", is_gpu=True),
]
