"""Integer helpers, and the names of number formats."""

import torch

from tilewright.ops._checks import check_choice

__all__ = ["align", "ceil_div", "dtype_to_str", "is_power_of_two", "next_power_of_two", "str_to_dtype"]

_DTYPES = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "e4m3": torch.float8_e4m3fn,
    "e2m1": torch.int8,  # Two to a byte.
}
_FORMATS = {dtype: name for name, dtype in _DTYPES.items()}


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def align(x: int, y: int) -> int:
    """The first multiple of `y` from `x` on."""
    return -(-x // y) * y


def is_power_of_two(x: int) -> bool:
    return x > 0 and x.bit_count() == 1


def next_power_of_two(x: int) -> int:
    """The first power of two from `x` on."""
    return 1 << max(x - 1, 0).bit_length()


def dtype_to_str(dtype: torch.dtype) -> str:
    check_choice("dtype", dtype, tuple(_FORMATS))
    return _FORMATS[dtype]


def str_to_dtype(fmt: str) -> torch.dtype:
    check_choice("fmt", fmt, tuple(_DTYPES))
    return _DTYPES[fmt]
