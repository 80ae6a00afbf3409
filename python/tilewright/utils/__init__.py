"""Helpers for tensors, devices and targets."""

from tilewright.utils import device, language, target, tensor
from tilewright.utils.language import is_fragment, is_global, is_local, is_shared
from tilewright.utils.target import determine_target
from tilewright.utils.tensor import TensorSupplyType, torch_assert_close

__all__ = [
    "TensorSupplyType", "determine_target", "device", "is_fragment", "is_global", "is_local", "is_shared", "language",
    "target", "tensor", "torch_assert_close",
]  # fmt: skip
