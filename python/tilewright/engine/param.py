"""The description of one parameter of a kernel."""

from __future__ import annotations

import dataclasses
from typing import Any

from tilewright import language as T

__all__ = ["KernelParam"]


@dataclasses.dataclass
class KernelParam:
    """A tensor or a scalar. A size that depends on the call is given as its text, such as "rows"."""

    dtype: Any
    shape: list[int | str]
    name: str = ""
    strides: list[int | str] = dataclasses.field(default_factory=list)  # Empty if dense.
    is_tensor: bool = False  # Tells a tensor of no dimensions from a scalar.

    def is_scalar(self) -> bool:
        return not (self.shape or self.is_tensor)

    def is_unsigned(self) -> bool:
        return str(self.dtype).startswith("uint")

    def is_float8(self) -> bool:
        return str(self.dtype).startswith("float8")

    def is_float4(self) -> bool:
        return str(self.dtype).startswith("float4")

    def is_boolean(self) -> bool:
        return str(self.dtype) == "bool"

    def is_packed(self) -> bool:
        """Whether two elements share a byte, so that the tensor's last dimension is half as long as `shape` says."""
        return self.tilelang_dtype().bits * self.tilelang_dtype().lanes < 8

    def torch_dtype(self) -> Any:
        return self.tilelang_dtype().as_torch()

    def tilelang_dtype(self) -> T.dtype:
        return T.dtype(self.dtype)
