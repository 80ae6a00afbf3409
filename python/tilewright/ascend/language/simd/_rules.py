"""Checks that the instructions share."""

from __future__ import annotations

from collections.abc import Collection

from tilewright.ascend.language._registers import PREDICATE, Register, compute, vector
from tilewright.language._context import fail

ZEROING = "MODE_ZEROING"
Mask = Register | None

WORDS = ("int32", "uint32")
SIGNED = ("int8", "int16", "int32")
WIDE_INTEGERS = ("int16", "uint16", *WORDS)
INTEGERS = ("int8", "uint8", *WIDE_INTEGERS)
EXACT_FLOATS = ("float16", "float32")
FLOATS = (*EXACT_FLOATS, "bfloat16")
NUMBERS = (*INTEGERS, *FLOATS)


def choice(role: str, value: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        fail(f"{value!r} is not supported as {role}", f"use one of {', '.join(choices)}")
    return value


def operands(name: str, dtypes: Collection[str] | None, *values: object) -> list[Register]:
    """Registers of one dtype, which is among `dtypes` if there are any."""
    first, *others = registers = [vector(value) for value in values]
    if dtypes is not None and first.element not in dtypes:
        fail(f"T.simd.{name} does not take {first.element}", f"convert to one of {', '.join(dtypes)} with T.simd.vcvt")
    for other in others:
        if other.element._type != first.element._type:
            fail(f"T.simd.{name} is given a {first.dtype} and a {other.dtype}", "use T.simd.vcvt or T.reinterpret")
    return registers


def first_lanes(bits: int, count: int) -> Register:
    return compute("plt", PREDICATE, (), [count], bits=bits)


def in_mode(result: Register, mode: str, written: Mask | int) -> Register:
    """`written` is the lanes that the instruction writes, or how many of the first."""
    if choice("a mode", mode, (ZEROING, "MODE_MERGING")) != ZEROING and written is not None:
        result._written_lanes = (
            first_lanes(result.element.bits, written) if isinstance(written, int) else written._now()
        )
    return result
