"""Trainers such as Megatron give a parameter a float32 `main_grad`, into which layers add its gradient themselves."""

from collections.abc import Sequence

import torch

Buffers = list[torch.Tensor | None]


def find_buffers(*parameters: torch.Tensor) -> Buffers:
    """For the forward pass, since a saved tensor may come back without its attributes."""
    return [getattr(parameter, "main_grad", None) for parameter in parameters]


def accumulators(buffers: Buffers, parameters: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [
        parameter.new_zeros(parameter.shape, dtype=torch.float32) if buffer is None else buffer
        for buffer, parameter in zip(buffers, parameters, strict=True)
    ]


def for_autograd(buffers: Buffers, gradients: Sequence[torch.Tensor]) -> Buffers:
    """What went into a `main_grad` must not be counted again."""
    return [gradient if buffer is None else None for buffer, gradient in zip(buffers, gradients, strict=True)]
