"""Making and comparing test tensors."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tilewright import _core, _frameworks
from tilewright.utils.device import get_current_device

if TYPE_CHECKING:
    from tilewright.engine.param import KernelParam

__all__ = ["TensorSupplyType", "get_tensor_supply", "is_float8_dtype", "map_torch_type", "torch_assert_close"]


class TensorSupplyType(enum.Enum):
    """What generated inputs hold."""

    Integer = 1  # Small whole numbers.
    Uniform = 2  # From -1 to 1.
    Normal = 3  # With mean -1, as TileLang has it.
    Randn = 4
    Zero = 5
    One = 6
    Auto = 7  # Uniform for floats of 16 bits and more, and otherwise Integer.


def is_float8_dtype(dtype: object) -> bool:
    return "float8" in str(dtype)


def map_torch_type(dtype: object) -> Any:
    """The torch dtype that holds a dtype of the language."""
    name = str(dtype).removeprefix("torch.")
    return _frameworks.torch_dtype({"float8_e4m3": "float8_e4m3fn", "float": "float32"}.get(name, name))


def get_tensor_supply(supply_type: TensorSupplyType = TensorSupplyType.Integer) -> Callable[[KernelParam], Any]:
    """A function that makes a torch tensor for a parameter, on the current device."""
    return lambda param: _make_tensor(param, supply_type)


def _make_tensor(param: KernelParam, supply: TensorSupplyType) -> Any:
    import torch

    if param.is_scalar() or any(isinstance(size, str) for size in (*param.shape, *param.strides)):
        problem = "it is a scalar" if param.is_scalar() else "its size depends on the call"
        raise _core.ArgumentError(
            f"error: no input can be made for `{param.name}`: {problem}\n"
            "   = hint: pass `input_tensors` to the profiler, or use `set_autotune_inputs` or `supply_prog` when tuning"
        )
    shape, device, dtype = [int(size) for size in param.shape], get_current_device(), param.torch_dtype()
    if param.is_packed():
        shape[-1] = (shape[-1] + 1) // 2
        high = 1 if supply is TensorSupplyType.Zero else 256
        return torch.randint(high, shape, device=device, dtype=torch.uint8).view(dtype)

    values = torch.empty(shape, device=device, dtype=torch.float32)
    if supply in (TensorSupplyType.Zero, TensorSupplyType.One):
        values.fill_(float(supply is TensorSupplyType.One))
    elif param.is_boolean():
        values.random_(0, 2)
    elif supply is TensorSupplyType.Integer or not dtype.is_floating_point:
        values.random_(0 if param.is_unsigned() else -2, 3)
    elif supply is TensorSupplyType.Auto and param.is_float8():
        values.random_(-2, 3)
    elif supply in (TensorSupplyType.Auto, TensorSupplyType.Uniform):
        values.uniform_(-1, 1)
    else:
        values.normal_(-1 if supply is TensorSupplyType.Normal else 0, 1)
    if param.strides:
        return torch.empty_strided(shape, param.strides, device=device, dtype=dtype).copy_(values)
    return values.to(dtype)


def _widened(tensor: Any) -> Any:
    """Flat, and in a type that holds every value and has arithmetic."""
    if _frameworks.kind_of(type(tensor)) != "torch":
        return tensor.astype("float64").reshape(-1)
    is_narrow = tensor.element_size() <= (4 if tensor.is_floating_point() else 2)
    return (tensor.detach().float() if is_narrow else tensor.detach().double()).reshape(-1)


def torch_assert_close(
    tensor_a: Any,
    tensor_b: Any,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 0.001,
    verbose: bool = False,
    equal_nan: bool = True,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    base_name: str = "LHS",
    ref_name: str = "RHS",
) -> bool:
    """Assert that at most a share `max_mismatched_ratio` of elements have `|a - b| > atol + rtol * |b|`.

    It takes NumPy arrays too. Pass a ratio of 0 to catch a fault that touches only the edge of a tile.
    """
    wanted = {
        "shape": True,
        "device": check_device,
        "dtype": check_dtype,
        "layout": check_layout,
        "stride": check_stride,
    }
    for attribute in (name for name, is_wanted in wanted.items() if is_wanted):
        first, second = (getattr(tensor, attribute, None) for tensor in (tensor_a, tensor_b))
        first, second = (first(), second()) if callable(first) and callable(second) else (first, second)
        if first != second:
            raise AssertionError(f"{base_name} has {attribute} {first}, but {ref_name} has {second}")

    actual, expected = _widened(tensor_a), _widened(tensor_b)
    if _frameworks.kind_of(type(actual)) == "torch":
        actual, expected = (
            (actual, expected) if actual.dtype == expected.dtype else (actual.double(), expected.double())
        )
        is_close = actual.isclose(expected.to(actual.device), rtol, atol, equal_nan)
    else:
        import numpy as np

        is_close = np.isclose(actual, expected, rtol, atol, equal_nan)
    total = math.prod(tensor_a.shape)
    mismatched, allowed = total - int(is_close.sum()), int(total * max_mismatched_ratio)
    summary = f"{mismatched} of {total} elements differ by more than atol={atol} and rtol={rtol}; {allowed} may"
    if verbose:
        print(summary)
    if mismatched > allowed:
        place = int((is_close * 1).argmin())
        index = [place // math.prod(tensor_a.shape[axis + 1 :]) % size for axis, size in enumerate(tensor_a.shape)]
        values = f"{base_name} has {float(actual[place])} and {ref_name} has {float(expected[place])}"
        raise AssertionError(f"{summary}. The first is at {index}, where {values}")
    return True
