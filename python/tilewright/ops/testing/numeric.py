"""Comparing tensors."""

import math
from typing import Any

import torch

__all__ = ["assert_equal", "calc_diff", "check_bias", "count_bytes"]


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    """One row for each element."""
    return tensor.new_empty(tensor.shape).copy_(tensor.detach()).view(tensor.numel(), 1).view(torch.uint8)


def assert_equal(
    x: torch.Tensor, y: torch.Tensor, check_dtype: bool = True, check_shape: bool = True, check_stride: bool = True
) -> None:
    """The same bytes, so -0 differs from +0, and a NaN equals only one with the same bits."""
    for name, ours, theirs, matters in (
        ("dtypes", x.dtype, y.dtype, check_dtype),
        ("shapes", tuple(x.shape), tuple(y.shape), check_shape),
        ("strides", x.stride(), y.stride(), check_stride and x.numel()),
        ("devices", x.device, y.device, True),
        ("sizes in bytes", count_bytes(x), count_bytes(y), True),
    ):
        if matters and ours != theirs:
            raise AssertionError(f"the {name} differ: {ours} and {theirs}")
    left = _bytes(x)
    right = _bytes(y).view(left.shape)
    if not torch.equal(left, right):
        wrong = (left != right).any(1).nonzero()[:, 0]
        first = int(wrong[0])
        values = [side[first].view(x.dtype).item() for side in (left, right)]
        raise AssertionError(
            f"{len(wrong)} of {x.numel()} elements differ. The first is number {first}: {values[0]} and {values[1]}"
        )


def calc_diff(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """`sum((x - y)^2) / sum(x^2 + y^2)` in float64, or 0 if both are zero. It is quadratic in the error."""
    x, y = x.double(), y.double()
    energy = (x.square() + y.square()).sum()
    return torch.where(energy == 0, 0.0, (x - y).square().sum() / energy)


def check_bias(x: torch.Tensor, ref_x: torch.Tensor) -> None:
    """Rounding must go down about half of the time: within `10 / sqrt(n)`, where a tie counts as half."""
    if count := x.numel():
        share = (int((x < ref_x).sum()) + int((x == ref_x).sum()) / 2) / count
        if abs(share - 0.5) >= 10 / math.sqrt(count):
            raise AssertionError(f"{share:.2%} of {count} elements were rounded down")


def count_bytes(*tensors: Any) -> int:
    """Through any nesting of tuples and lists. None counts as nothing."""
    present = [each for each in tensors if each is not None]
    return sum(
        count_bytes(*each) if isinstance(each, tuple | list) else each.numel() * each.itemsize for each in present
    )
