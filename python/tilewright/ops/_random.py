"""Random bits inside kernels. They are a hash of their arguments, so every target and every run agrees."""

from typing import Any

import tilewright.language as T


@T.macro
def random_bits(counter: Any, key: Any) -> Any:
    mixed = T.uint32(counter) * T.uint32(0x9E3779B1) + T.uint32(key)
    stirred = (mixed ^ (mixed >> 16)) * T.uint32(0x7FEB352D)
    shaken = (stirred ^ (stirred >> 15)) * T.uint32(0x846CA68B)
    return shaken ^ (shaken >> 16)


@T.macro
def round_stochastically(value: Any, dtype: object, position: Any) -> Any:
    """The value is part of the key, so that an element that is rounded again and again does not keep its luck."""
    wide = T.float32(value)
    return T.cast(wide, dtype, round="rs", rbits=random_bits(position, T.reinterpret(wide, T.uint32)))
