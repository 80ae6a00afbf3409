"""Arithmetic that torch does not spell in a way that holds on every device."""

import struct

import torch


def round_to_float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def fused_multiply_add(a: torch.Tensor, b: torch.Tensor | float, c: torch.Tensor | float) -> torch.Tensor:
    """A product of two float32 numbers is exact in float64."""
    return (a.double() * b + c).float()


def exponential(x: torch.Tensor) -> torch.Tensor:
    """The `exp` of the kernels on that device. On a GPU it is torch's own, and on a CPU it is correctly rounded."""
    is_on_host = x.untyped_storage().device.type == "cpu"  # Also where the host stands in for a device.
    return x.double().exp().to(x.dtype) if is_on_host else x.exp()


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


def to_e5m6(values: torch.Tensor) -> torch.Tensor:
    """Packed: 12 bits each, end to end from the top bit of little-endian words. The values must be in range."""
    bits, magnitudes = values.view(torch.int32), values.abs()
    below = torch.where(magnitudes < 2.0**-14, (magnitudes * 2.0**20).int(), (bits >> 17 & 0x3FFF) - (112 << 6))
    codes = below + ((below & 1) + (bits & 0x1FFFF) > 0x10000) + 0x800 * values.signbit()
    first, second = torch.where(values.isnan(), 0x7FF, codes).unflatten(1, (-1, 2)).unbind(2)
    stream = torch.stack([first >> 4, (first << 4 | second >> 8) & 255, second & 255], dim=2).to(torch.uint8)
    return stream.flatten(1).unflatten(1, (-1, 4)).flip(2).flatten(1)


def from_e5m6(data: torch.Tensor) -> torch.Tensor:
    high, middle, low = data.unflatten(1, (-1, 4)).flip(2).flatten(1).unflatten(1, (-1, 3)).short().unbind(2)
    halves = torch.stack([high << 8 | middle & 0xF0, middle << 12 | low << 4], dim=2)
    return halves.flatten(1).view(torch.float16).float()
