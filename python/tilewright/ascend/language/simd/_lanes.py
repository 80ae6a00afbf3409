"""Variables, predicates, and the instructions that move values between lanes."""

from __future__ import annotations

from collections.abc import Callable, Collection

from tilewright.ascend.language import _registers
from tilewright.ascend.language._registers import (
    BITS,
    PREDICATE,
    Register,
    RegisterArray,
    compute,
    instruct,
    predicate,
    scalar,
    vector,
)  # fmt: skip
from tilewright.ascend.language.simd._rules import (
    EXACT_FLOATS,
    INTEGERS,
    SIGNED,
    WIDE_INTEGERS,
    ZEROING,
    Mask,
    choice,
    in_mode,
    operands,
)  # fmt: skip
from tilewright.language import _types
from tilewright.language._context import fail
from tilewright.language._tensors import Shape
from tilewright.language._values import Value

__all__ = [
    "alloc_local", "alloc_var", "chistv2", "dhistv2", "pair_get", "pand", "pdintlv", "pge", "pintlv", "pnot", "por",
    "ppack", "psel", "pset", "punpack", "pxor", "update_mask", "vcadd", "vcgadd", "vcgmax", "vcgmin", "vci", "vcmax",
    "vcmin", "vcpadd", "vdintlv", "vdup", "vdupv", "vintlv", "vpack", "vselr", "vsqz", "vunpack", "vusqz",
]  # fmt: skip

_Pair = tuple[Register, Register]
_PATTERNS = ("PAT_ALL", "PAT_ALLF", "PAT_H", "PAT_Q", "PAT_M3", "PAT_M4")
_PATTERNS_WITH_COUNTS = tuple(f"PAT_VL{count}" for count in (1, 2, 3, 4, 8, 16, 32, 64, 128))
_NARROWER = {"float32": "float16", "int32": "int16", "uint32": "uint16", "int16": "int8", "uint16": "uint8"}
_WIDER = {narrow: wide for wide, narrow in _NARROWER.items() if wide != "float32"}


def alloc_var(dtype: object) -> Register:
    """A register variable whose lanes have this dtype: `v = e` stores to it."""
    return _registers.variable(_types.dtype(dtype))


def alloc_local(shape: Shape, dtype: object) -> RegisterArray:
    return RegisterArray(shape, _types.dtype(dtype))


def pair_get(pair: _Pair, index: int) -> Register:
    return pair[index]


def _width(bits: int) -> int:
    if bits not in (8, 16, 32):
        fail(f"a predicate is for lanes of 8, 16 or 32 bits, not {bits!r}")
    return int(bits)


def _half(part: int | str) -> str:
    return choice("a half", {0: "LOWER", 1: "HIGHER"}.get(part, part), ("LOWER", "HIGHER"))  # type: ignore[arg-type]


def pset(elem_width: int, dist: str = "PAT_ALL") -> Register:
    """All lanes, none (ALLF), the first half (H), quarter (Q) or n (VLn), or each third (M3) or fourth (M4)."""
    pattern = choice("a pattern", dist, _PATTERNS + _PATTERNS_WITH_COUNTS)
    return compute("pset", PREDICATE, bits=_width(elem_width), mode=pattern)


pge = pset


def update_mask(value: Value, width: int = 32) -> Register:
    """The first `value` lanes, which may be known only at run time."""
    return compute("plt", PREDICATE, (), [_types.dtype("uint32")(value)], bits=_width(width))


def _logic(name: str) -> Callable[[Register, Register, Register], Register]:
    def instruction(src0: Register, src1: Register, mask: Register) -> Register:
        return compute(name, PREDICATE, [predicate(src0), predicate(src1)], (), predicate(mask))

    return instruction


pand, por, pxor = _logic("pand"), _logic("por"), _logic("pxor")


def pnot(src: Register, mask: Register) -> Register:
    return compute("pnot", PREDICATE, [predicate(src)], (), predicate(mask))


def psel(src0: Register, src1: Register, mask: Register) -> Register:
    return compute("psel", PREDICATE, [predicate(src0), predicate(src1), predicate(mask)])


def ppack(src: Register, part: int | str = 0) -> Register:
    """Every other bit, in one half of the result."""
    return compute("ppack", PREDICATE, [predicate(src)], mode=_half(part))


def punpack(src: Register, part: int | str = 0) -> Register:
    return compute("punpack", PREDICATE, [predicate(src)], mode=_half(part))


def _weave(name: str, sources: list[Register], bits: int) -> _Pair:
    results = Register.fresh(sources[0].element), Register.fresh(sources[0].element)
    instruct(name, results, sources, bits=bits)
    return results


def pintlv(src0: Register, src1: Register, width: int = 32) -> _Pair:
    return _weave("pintlv", [predicate(src0), predicate(src1)], _width(width))


def pdintlv(src0: Register, src1: Register, width: int = 32) -> _Pair:
    return _weave("pdintlv", [predicate(src0), predicate(src1)], _width(width))


def vintlv(src0: Register, src1: Register) -> _Pair:
    """Lanes of the two in turn: those of their first halves, and those of their second."""
    return _weave("vintlv", operands("vintlv", None, src0, src1), max(src0.element.bits, 8))


def vdintlv(src0: Register, src1: Register) -> _Pair:
    """The even lanes of both, and the odd lanes of both."""
    return _weave("vdintlv", operands("vdintlv", None, src0, src1), max(src0.element.bits, 8))


def vdup(src: Value, dtype_str: object, mask: Mask = None, mode: str = ZEROING) -> Register:
    """A scalar in every lane."""
    element = _types.dtype(dtype_str)
    return in_mode(compute("vdup", element, (), [scalar(element, src)], mask), mode, mask)


def vdupv(src: Register, mask: Mask = None, pos: str = "POS_LOWEST", mode: str = ZEROING) -> Register:
    """The first lane, or the last, in every lane."""
    position = choice("a position", pos, ("POS_LOWEST", "POS_HIGHEST"))
    return in_mode(compute("vdupv", vector(src).element, [src], (), mask, mode=position), mode, mask)


def vci(index: Value, dtype_str: object, order: str = "INC_ORDER") -> Register:
    """`index + lane`, or with "DEC_ORDER" `index - lane`."""
    element = _types.dtype(choice("the dtype of T.simd.vci", _types.dtype(dtype_str), (*SIGNED, *EXACT_FLOATS)))
    direction = choice("an order", order, ("INC_ORDER", "DEC_ORDER"))
    return compute("vci", element, (), [scalar(element, index)], mode=direction)


def _reduction(name: str, dtypes: Collection[str], results: int | None) -> Callable[..., Register]:
    """The results are packed into the first lanes. With None, there is one for each two lanes."""

    def instruction(src: Register, mask: Mask = None, mode: str = ZEROING) -> Register:
        element = operands(name, dtypes, src)[0].element
        if name == "vcadd" and element in _WIDER:
            element = _types.dtype(_WIDER[element])
        return in_mode(compute(name, element, [src], (), mask), mode, results or BITS // element.bits // 2)

    return instruction


_REDUCIBLE = (*WIDE_INTEGERS, *EXACT_FLOATS)
vcadd, vcpadd = _reduction("vcadd", _REDUCIBLE, 1), _reduction("vcpadd", EXACT_FLOATS, None)
vcmax, vcmin = (_reduction(name, _REDUCIBLE, 2) for name in ("vcmax", "vcmin"))  # The value, then its lane's number.
vcgadd, vcgmax, vcgmin = (_reduction(name, _REDUCIBLE, 8) for name in ("vcgadd", "vcgmax", "vcgmin"))  # Of 32 bytes.


def _count(name: str, counts: Register, values: Register, mask: Mask, half: int) -> None:
    sources = [*operands(name, ("uint16",), counts), *operands(name, ("uint8",), values)]
    if half not in (0, 1):
        fail(f"`bin` is 0 for the values under 128, or 1 for the others, not {half!r}")
    counts._reference()._store(compute(name, counts.element, sources, (), mask, mode=f"Bin_N{int(half)}"))


def dhistv2(dst: Register, src: Register, mask: Mask = None, bin: int = 0) -> None:
    """Add to each lane of `dst` how many active bytes of `src` equal `128 * bin + lane`."""
    _count("dhistv2", dst, src, mask, bin)


def chistv2(dst: Register, src: Register, mask: Mask = None, bin: int = 0) -> None:
    """The same for those that are at most that."""
    _count("chistv2", dst, src, mask, bin)


def vsqz(src: Register, mask: Mask = None, mode: str = "MODE_STORED") -> Register:
    """The active lanes, packed into the first."""
    return compute("vsqz", vector(src).element, [src], (), mask)


def vusqz(mask: Register, dtype: object = "int32") -> Register:
    """In each lane, how many lanes before it are active."""
    element = _types.dtype(choice("the dtype of T.simd.vusqz", _types.dtype(dtype), INTEGERS))
    return compute("vusqz", element, (), (), predicate(mask))


def vselr(src: Register, index: Register) -> Register:
    """`src[index[lane]]`."""
    if operands("vselr", INTEGERS, index)[0].element.bits != vector(src).element.bits:
        fail(f"T.simd.vselr is given a {src.dtype} and indices of another width, a {index.dtype}")
    return compute("vselr", src.element, [src, index])


def vpack(src: Register, part: int | str = 0) -> Register:
    """The low half of each lane's bits, in one half of the result."""
    element = _NARROWER[operands("vpack", _NARROWER, src)[0].element]
    return compute("vpack", _types.dtype(element), [src], mode=_half(part))


def vunpack(src: Register, part: int | str = 0) -> Register:
    """One half of the lanes, twice as wide."""
    element = _WIDER[operands("vunpack", _WIDER, src)[0].element]
    return compute("vunpack", _types.dtype(element), [src], mode=_half(part))
