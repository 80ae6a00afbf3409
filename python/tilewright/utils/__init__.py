"""Helpers for tensors, devices and targets."""

from tilewright.utils import device, target, tensor
from tilewright.utils.target import determine_target
from tilewright.utils.tensor import TensorSupplyType, torch_assert_close

__all__ = ["TensorSupplyType", "determine_target", "device", "target", "tensor", "torch_assert_close"]
