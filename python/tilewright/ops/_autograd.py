"""Operators that have a gradient record it only when one is wanted, so inference pays for one test."""

import torch


def wants_gradient(*tensors: torch.Tensor | None) -> bool:
    for tensor in tensors:
        if getattr(tensor, "requires_grad", False):
            return bool(torch.is_grad_enabled())
    return False


def with_dense_rows(gradient: torch.Tensor) -> torch.Tensor:
    """Autograd hands over gradients with any strides, such as the zeros of an expanded sum."""
    return gradient if gradient.stride(-1) == 1 and 0 not in gradient.stride() else gradient.contiguous()
