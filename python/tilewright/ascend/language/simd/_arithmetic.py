"""Instructions that work lane by lane."""

from __future__ import annotations

from collections.abc import Callable, Collection

from tilewright.ascend.language._registers import PREDICATE, Register, compute, instruct, predicate, scalar, vector
from tilewright.ascend.language.simd._rules import (
    EXACT_FLOATS,
    FLOATS,
    INTEGERS,
    NUMBERS,
    SIGNED,
    WIDE_INTEGERS,
    WORDS,
    ZEROING,
    Mask,
    choice,
    in_mode,
    operands,
)  # fmt: skip
from tilewright.language import _types
from tilewright.language._context import fail
from tilewright.language._values import Value

__all__ = [
    "vabs", "vabsdif", "vadd", "vaddc", "vaddcs", "vadds", "vand", "vaxpy", "vcmp", "vcmps", "vcvt", "vdiv", "vexp",
    "vexpdif", "vln", "vlrelu", "vmadd", "vmax", "vmaxs", "vmin", "vmins", "vmul", "vmula", "vmull", "vmuls", "vneg",
    "vnot", "vor", "vprelu", "vrelu", "vsel", "vshl", "vshls", "vshr", "vshrs", "vsqrt", "vsub", "vsubc", "vsubcs",
    "vxor",
]  # fmt: skip

_Dtypes = Collection[str] | None
_Instruction = Callable[..., Register]
_Pair = tuple[Register, Register]
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ROUNDINGS = ("ROUND_R", "ROUND_A", "ROUND_F", "ROUND_C", "ROUND_Z", "ROUND_O")
_FP8 = ("float8_e4m3fn", "float8_e5m2")
_CONVERSIONS = {
    "float32": ("int64", "int32", "int16", "float16", "bfloat16", *_FP8),
    "float16": ("int32", "int16", "int8", "uint8", "bfloat16", "float32", *_FP8),
    "bfloat16": ("int32", "float16", "float32", "float4_e2m1fn", *_FP8),
    **dict.fromkeys(_FP8, ("float32",)),
    "float4_e2m1fn": ("bfloat16",),
    "int8": ("float16", "int16", "int32"),
    "uint8": ("float16", "uint16", "uint32"),
    "int16": ("float16", "float32", "int32", "uint32", "uint8"),
    "uint16": ("uint32", "uint8"),
    "int32": ("float32", "int64", "int16", "uint16", "uint8"),
    "uint32": ("int16", "uint16", "uint8"),
    "int64": ("float32", "int32"),
}
# Besides "ftz_true", which is the plain instruction.
_HIGH_PRECISIONS = {
    "vdiv": ("exact", "vdiv_0ulp_ftz_true"),
    "vexp": ("ftz_false", "vexp_1ulp_ftz_false"),
    "vln": ("ftz_false", "vln_1ulp_ftz_false"),
    "vsqrt": ("ftz_false", "vsqrt_0ulp_ftz_false"),
}


def _precision(name: str, element: _types.dtype, given: str | None) -> str | None:
    if given is None:
        return None
    if name not in _HIGH_PRECISIONS:
        fail(f"T.simd.{name} has no `precision`", f"only {', '.join(_HIGH_PRECISIONS)} do")
    if (
        choice(f"the precision of T.simd.{name}", str(given).lower(), ("ftz_true", *_HIGH_PRECISIONS[name]))
        == "ftz_true"
    ):
        return "plain"
    if element != "float32":
        fail(f"the precision {given!r} is only for float32, and this is {element}")
    return "high"


def _lanewise(
    name: str,
    dtypes: _Dtypes,
    sources: list[Register],
    mask: Mask,
    mode: str,
    *values: Value,
    precision: str | None = None,
) -> Register:
    element = operands(name, dtypes, *sources)[0].element
    scalars = [scalar(_types.dtype("int16") if name.startswith("vsh") else element, value) for value in values]
    result = compute(name, element, sources, scalars, mask, precision=_precision(name, element, precision))
    return in_mode(result, mode, mask)


def _unary(name: str, dtypes: _Dtypes) -> _Instruction:
    def instruction(src: Register, mask: Mask = None, mode: str = ZEROING, precision: str | None = None) -> Register:
        if name == "vnot" and isinstance(src, Register) and src.element == PREDICATE:
            return in_mode(compute("pnot", PREDICATE, [src], (), mask), mode, mask)
        return _lanewise(name, dtypes, [src], mask, mode, precision=precision)

    return instruction


def _binary(name: str, dtypes: _Dtypes) -> _Instruction:
    def instruction(
        src0: Register, src1: Register, mask: Mask = None, mode: str = ZEROING, precision: str | None = None
    ) -> Register:
        return _lanewise(name, dtypes, [src0, src1], mask, mode, precision=precision)

    return instruction


def _with_scalar(name: str, dtypes: _Dtypes) -> _Instruction:
    def instruction(src: Register, scalar: Value, mask: Mask = None, mode: str = ZEROING) -> Register:
        return _lanewise(name, dtypes, [src], mask, mode, scalar)

    return instruction


def _shift(name: str) -> _Instruction:
    def instruction(src0: Register, src1: Register, mask: Mask = None, mode: str = ZEROING) -> Register:
        """A negative distance shifts the other way."""
        if operands(name, INTEGERS, src0)[0].element.bits != operands(name, INTEGERS, src1)[0].element.bits:
            fail(f"T.simd.{name} is given a {src0.dtype} and distances of another width, a {src1.dtype}")
        return in_mode(compute(name, src0.element, [src0, src1], (), mask), mode, mask)

    return instruction


def _pair(name: str, sources: list[Register], mask: Mask, carry: list[Register]) -> _Pair:
    element = operands(name, WORDS, *sources)[0].element
    results = Register.fresh(element if name == "vmull" else PREDICATE), Register.fresh(element)
    instruct(name, results, [*sources, *map(predicate, carry)], (), mask)
    return results


_PRODUCTS = (*WIDE_INTEGERS, *FLOATS)
vabs, vneg = _unary("vabs", (*SIGNED, *FLOATS)), _unary("vneg", (*SIGNED, *FLOATS))
vrelu, vnot = _unary("vrelu", ("int32", *EXACT_FLOATS)), _unary("vnot", None)
vexp, vln, vsqrt = (_unary(name, EXACT_FLOATS) for name in ("vexp", "vln", "vsqrt"))
vadd, vsub, vmax, vmin = (_binary(name, NUMBERS) for name in ("vadd", "vsub", "vmax", "vmin"))
vmul, vdiv = _binary("vmul", _PRODUCTS), _binary("vdiv", (*WIDE_INTEGERS, *EXACT_FLOATS))
vand, vor, vxor = (_binary(name, None) for name in ("vand", "vor", "vxor"))
vabsdif, vprelu = _binary("vabsdif", EXACT_FLOATS), _binary("vprelu", EXACT_FLOATS)
vadds, vmaxs, vmins = (_with_scalar(name, NUMBERS) for name in ("vadds", "vmaxs", "vmins"))
vmuls, vshls, vshrs = _with_scalar("vmuls", _PRODUCTS), _with_scalar("vshls", INTEGERS), _with_scalar("vshrs", INTEGERS)
vshl, vshr = _shift("vshl"), _shift("vshr")


def vlrelu(src: Register, alpha: Value, mask: Mask = None) -> Register:
    """`src` where it is not negative, and otherwise `alpha * src`."""
    return _lanewise("vlrelu", EXACT_FLOATS, [src], mask, ZEROING, alpha)


def vexpdif(src0: Register, src1: Register, mask: Mask = None, part: int = 0) -> Register:
    """`exp(src0 - src1)`. `part` chooses among float16 lanes, and so means nothing for float32."""
    return _lanewise("vexpdif", ("float32",), [src0, src1], mask, ZEROING)


def vmula(dst: Register, src0: Register, src1: Register, mask: Mask = None, mode: str = ZEROING) -> None:
    """`dst += src0 * src1`, rounded once."""
    vector(dst)._reference()._store(_lanewise("vmula", _PRODUCTS, [dst, src0, src1], mask, mode))


def vmadd(dst: Register, src0: Register, src1: Register, mask: Mask = None, mode: str = ZEROING) -> None:
    """`dst = dst * src0 + src1`, rounded once."""
    vector(dst)._reference()._store(_lanewise("vmadd", FLOATS, [dst, src0, src1], mask, mode))


def vaxpy(dst: Register, src: Register, scalar: Value, mask: Mask = None, mode: str = ZEROING) -> None:
    """`dst += src * scalar`, rounded once."""
    vector(dst)._reference()._store(_lanewise("vaxpy", EXACT_FLOATS, [dst, src], mask, mode, scalar))


def vaddc(src0: Register, src1: Register, mask: Mask = None) -> _Pair:
    """The carries and the sums."""
    return _pair("vaddc", [src0, src1], mask, [])


def vsubc(src0: Register, src1: Register, mask: Mask = None) -> _Pair:
    """The lanes that did not borrow, and the differences."""
    return _pair("vsubc", [src0, src1], mask, [])


def vaddcs(src0: Register, src1: Register, carrysrcp: Register, mask: Mask = None) -> _Pair:
    return _pair("vaddcs", [src0, src1], mask, [carrysrcp])


def vsubcs(src0: Register, src1: Register, carrysrcp: Register, mask: Mask = None) -> _Pair:
    return _pair("vsubcs", [src0, src1], mask, [carrysrcp])


def vmull(src0: Register, src1: Register, mask: Mask = None) -> _Pair:
    """The low and the high words of the products."""
    return _pair("vmull", [src0, src1], mask, [])


def vcmp(src0: Register, src1: Register, mask: Mask = None, op: str = "eq") -> Register:
    """The predicate of the active lanes where the comparison holds."""
    name = f"vcmp_{choice('a comparison', op, _COMPARISONS)}"
    return compute(name, PREDICATE, operands("vcmp", NUMBERS, src0, src1), (), mask)


def vcmps(src: Register, scalar: Value, mask: Mask = None, op: str = "lt") -> Register:
    name = f"vcmps_{choice('a comparison', op, _COMPARISONS)}"
    return compute(name, PREDICATE, operands("vcmps", NUMBERS, src), [src.element(scalar)], mask)


def vsel(src0: Register, src1: Register, mask: Register) -> Register:
    """`src0` in the active lanes, and `src1` in the others."""
    return compute("vsel", vector(src0).element, [*operands("vsel", None, src0, src1), predicate(mask)])


def vcvt(
    src: Register,
    target_dtype: object,
    mask: Mask = None,
    round: str = "ROUND_R",
    sat: bool = True,
    part: int = 0,
    mode: str = ZEROING,
) -> Register:
    """Convert lanes where they lie: the narrower dtype has one lane in two or in four, and `part` says which.

    `mask` is of the source's lanes. `round` is to even (R), away (A), floor (F), ceiling (C), zero (Z) or odd (O).
    """
    source, target = vector(src).element, _types.dtype(target_dtype)
    known = _CONVERSIONS.get(str(source._type), ())
    if str(target._type) not in known:
        fail(f"T.simd.vcvt cannot turn {source} into {target}", f"it can give {', '.join(known) or 'nothing'}")
    parts = max(source.bits, target.bits) // min(source.bits, target.bits)
    if parts > 1 and int(part) not in range(parts):
        fail(f"from {source} to {target}, `part` is under {parts}, not {part}")
    if (not sat and target.startswith("float8")) or (mode != ZEROING and parts > 1):
        fail("T.simd.vcvt always saturates to fp8, and merges only between dtypes of one width")
    rounding = choice("a rounding", round, _ROUNDINGS)
    result = compute("vcvt", target, [src], (), mask, mode=rounding, saturate=bool(sat), part=int(part) % parts)
    return in_mode(result, mode, mask)
