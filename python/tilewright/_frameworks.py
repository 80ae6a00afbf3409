"""What the launch path needs to ask Python about torch, NumPy and other array libraries.

The core asks once about each type and dtype, and otherwise calls here only for rare cases.
"""

from __future__ import annotations

import functools
import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import _core

# A framework that lacks this dtype gets int8 in its place.
_PACKED_FLOAT4 = "float4_e2m1fn_x2"


def _is_subclass(cls: type, module: str, name: str) -> bool:
    """A framework that was never imported cannot have made the object, so none is imported here."""
    base = getattr(sys.modules.get(module), name, None)
    return isinstance(base, type) and issubclass(cls, base)


def is_traced(cls: type) -> bool:
    """Whether this is one of the tensors without memory on which torch traces a program."""
    return _is_subclass(cls, "torch._subclasses.fake_tensor", "FakeTensor") or _is_subclass(
        cls, "torch._subclasses.functional_tensor", "FunctionalTensor"
    )


def kind_of(cls: type) -> str | None:
    """How the core should read objects of this type, or None if they are not tensors."""
    if _is_subclass(cls, "numpy", "ndarray"):
        return "numpy"
    if _is_subclass(cls, "torch", "Tensor"):
        return None if is_traced(cls) else "torch"
    if issubclass(cls, _core.DeviceArray):
        return "device_array"
    # NumPy's scalars have `__dlpack__` in recent versions.
    return "other" if hasattr(cls, "__dlpack__") and not _is_subclass(cls, "numpy", "generic") else None


def as_number(value: Any) -> bool | int | float | None:
    """The plain number that a NumPy scalar, an enumeration member or a constant expression holds."""
    if _is_subclass(type(value), "numpy", "generic"):
        value = value.item()
    try:
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        return float(value) if "float" in str(getattr(value, "dtype", "")) else int(operator.index(value))
    except (TypeError, ValueError):
        return None


def export(tensor: Any) -> object:
    """A DLPack capsule whose contents are ready on the stream that the launch will use."""
    if kind_of(type(tensor)) == "torch":
        return sys.modules["torch"].utils.dlpack.to_dlpack(tensor.detach())
    try:
        return tensor.__dlpack__(max_version=(1, 0))
    except TypeError:
        return tensor.__dlpack__()


def torch_stream(tensor: Any) -> int:
    if tensor.device.type == "npu":
        return int(sys.modules["torch"].npu.current_stream(tensor.device).npu_stream)
    return int(sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream)


def numpy_dtype(name: str) -> Any:
    import numpy as np

    name = "int8" if name == _PACKED_FLOAT4 else name
    if not hasattr(np, name) and name != "bool":
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


def torch_dtype(name: str) -> Any:
    import torch

    if not hasattr(torch, name) and name != _PACKED_FLOAT4:
        raise _core.ArgumentError(f"error: torch {torch.__version__} has no dtype {name}")
    return getattr(torch, name, torch.int8)


def allocator(like: Any, dtype: str) -> Callable[..., Any]:
    """For torch a function of (like, shape, strides), and for NumPy a function of the shape.

    torch's own factory is used rather than DLPack's, whose tensors cannot be resized and ignore `record_stream`.
    Giving it strides is the quickest way through its argument parser.
    """
    if kind_of(type(like)) == "torch":
        return functools.partial(sys.modules["torch"].Tensor.new_empty_strided, dtype=torch_dtype(dtype))
    return functools.partial(sys.modules["numpy"].empty, dtype=numpy_dtype(dtype))


def direct_allocator(like: Any, dtype: str) -> tuple[Callable[[], int], Callable[..., Any], Any] | None:
    """What torch's own compiled code allocates with, which skips the dispatcher and serves only the current GPU.

    It is a function that gives that GPU, a function of (shape, strides, dtype), and the dtype. None for a subclass,
    which may want a say, and for a torch that lacks these private functions.
    """
    torch = sys.modules.get("torch")
    if torch is None or type(like) not in (torch.Tensor, torch.nn.Parameter):
        return None
    try:
        return torch._C._cuda_getDevice, torch._C._dynamo.guards._empty_strided_cuda, torch_dtype(dtype)
    except AttributeError:
        return None


def allocate(like: Any, dtype: str, shape: Sequence[int]) -> Any:
    if isinstance(like, _core.DeviceArray):
        return type(like)(shape, "int8" if dtype == _PACKED_FLOAT4 else dtype, like.device)
    if hasattr(like, "__array_namespace__"):
        namespace = like.__array_namespace__()
        return namespace.empty(shape, dtype=getattr(namespace, dtype, None) or numpy_dtype(dtype), device=like.device)
    import numpy as np

    library = sys.modules.get(type(like).__module__.partition(".")[0])
    return getattr(library, "empty", np.empty)(shape, dtype=numpy_dtype(dtype))


def allocate_strided(like: Any, dtype: str, shape: Sequence[int], strides: Sequence[int]) -> Any:
    if kind_of(type(like)) != "numpy":
        raise _core.ArgumentError("error: outputs with strides of their own need torch tensors or NumPy arrays")
    import numpy as np

    reach = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    memory = np.empty(reach, numpy_dtype(dtype))
    return np.lib.stride_tricks.as_strided(memory, shape, [stride * memory.itemsize for stride in strides])


def default_tensor(prefers_cuda: bool, prefers_npu: bool = False) -> Any:
    """An empty tensor of the framework and device that a call with no tensor arguments should use."""
    if torch := sys.modules.get("torch"):
        if prefers_npu:
            return torch.empty(0, device="npu" if hasattr(torch, "npu") and torch.npu.is_available() else "cpu")
        # Where "cuda" stands for the host, torch reports a GPU that the core does not see.
        on_cuda = torch.cuda.is_available() and (prefers_cuda or not _core.devices())
        return torch.empty(0, device="cuda" if on_cuda else "cpu")
    import numpy as np

    return np.empty(0)


def device_of(values: Sequence[Any]) -> Any:
    """The torch device of the first tensor among `values`, "cpu" for a NumPy array, or None."""
    for value in values:
        kind = kind_of(type(value))
        if kind in ("torch", "numpy"):
            return value.device if kind == "torch" else "cpu"
    return None
