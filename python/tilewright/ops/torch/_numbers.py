"""Arithmetic that torch does not spell in a way that holds on every device."""

import torch


def fused_multiply_add(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor | float) -> torch.Tensor:
    """A product of two float32 numbers is exact in float64."""
    return (a.double() * b.double() + c).float()


def divide(a: torch.Tensor | float, b: torch.Tensor | float) -> torch.Tensor:
    """With a Python number on either side, torch would multiply by a reciprocal."""
    return torch.full_like(b, a) / b if isinstance(a, float) else a / torch.full_like(a, b)


def to_e4m3(values: torch.Tensor) -> torch.Tensor:
    return values.clamp(-448, 448).to(torch.float8_e4m3fn)


def to_e2m1(values: torch.Tensor) -> torch.Tensor:
    """Packed. A code is the number of midpoints below the magnitude, where a tie goes to the even code."""
    magnitudes = values.abs().nan_to_num(nan=6.0)
    codes = (values.signbit() & ~values.isnan()).to(torch.uint8) * 8
    for below, midpoint in enumerate((0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)):
        codes += magnitudes >= midpoint if below % 2 else magnitudes > midpoint
    return (codes[..., 0::2] + 16 * codes[..., 1::2]).view(torch.int8)
