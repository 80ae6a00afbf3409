"""Comparing quantised tensors."""

import torch

from tilewright.ops.utils import ceil_div

__all__ = ["clear_unused_sf", "clear_unused_sf_col_pack", "quant_level_rank"]


def _exponent_bytes(sf: torch.Tensor) -> torch.Tensor:
    """A copy, of shape (rows, words, 4)."""
    return sf.new_empty(sf.shape).copy_(sf).unsqueeze(-1).view(torch.uint8)


def clear_unused_sf(sf: torch.Tensor, hidden: int, num_per_channels: int) -> torch.Tensor:
    """Scales that are packed along rows, as bytes, with the unspecified ones at the end of each row set to zero."""
    exponents = _exponent_bytes(sf.flatten(0, -2)).flatten(1)
    exponents[:, ceil_div(hidden, num_per_channels) :] = 0
    return exponents


def clear_unused_sf_col_pack(sf: torch.Tensor, num_tokens: int, num_per_tokens: int) -> torch.Tensor:
    """The same for scales that are packed down columns."""
    exponents = _exponent_bytes(sf)
    word, byte = divmod(ceil_div(num_tokens, num_per_tokens), 4)
    exponents[word:, :, byte:] = 0
    return exponents.flatten(1)


def quant_level_rank(xc: torch.Tensor, fmt: str) -> torch.Tensor:
    """Numbers the format's values in order from 0, so that neighbours differ by 1. The result is flat."""
    bits, largest = {"bf16": (16, 0x7F7F), "e4m3": (8, 0x7E), "e2m1": (4, 7)}[fmt]
    codes = xc.view(torch.int16 if fmt == "bf16" else torch.int8).int()
    if fmt == "e2m1":
        codes = torch.stack([codes, codes >> 4], dim=-1)
    sign = 1 << (bits - 1)
    return (largest + torch.where(codes & sign != 0, -(codes & (sign - 1)), codes & (sign - 1))).flatten()
