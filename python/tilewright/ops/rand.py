"""Normal samples for tests and initialisation, from torch's generator."""

from collections.abc import Sequence

import torch

from tilewright.ops.config import get_device

__all__ = ["randn", "randn_like", "set_seed"]


def randn(
    *size: int | Sequence[int], dtype: torch.dtype | None = None, device: str | torch.device | None = None
) -> torch.Tensor:
    return torch.randn(*size, dtype=dtype, device=device or get_device())


def randn_like(input: torch.Tensor) -> torch.Tensor:
    return randn(input.shape, dtype=input.dtype, device=input.device)


def set_seed(seed: int) -> None:
    torch.manual_seed(seed)
