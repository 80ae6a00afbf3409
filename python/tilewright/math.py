"""Integer helpers for choosing tile sizes."""

__all__ = ["cdiv", "next_power_of_2"]


def cdiv(a: int, b: int) -> int:
    """`a / b`, rounded up."""
    return (a + b - 1) // b


def next_power_of_2(x: int) -> int:
    """The smallest power of two that is at least the positive number `x`."""
    return 1 << (int(x) - 1).bit_length()
